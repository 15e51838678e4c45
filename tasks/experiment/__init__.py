"""Experiments: the sheet and its TOML file, frozen specs, mixture rules and rates."""
