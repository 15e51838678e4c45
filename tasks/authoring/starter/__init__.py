"""A first experiment for a data file, as `init` writes it."""
