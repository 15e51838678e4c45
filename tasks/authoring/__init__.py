"""Helps to write an experiment: a first one for some data, templates to copy, and edits."""
