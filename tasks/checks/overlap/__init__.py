"""Evaluation data that is also training data."""

from .search import Overlap, find_overlap

__all__ = ["Overlap", "find_overlap"]
