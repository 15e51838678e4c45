"""Finds the mistakes in an experiment that would spoil a run without raising an error."""
