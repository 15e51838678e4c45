"""Scores of a model, or of predictions made elsewhere."""
