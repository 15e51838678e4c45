"""Predictions that were made elsewhere: their files, and the example that each answers."""
