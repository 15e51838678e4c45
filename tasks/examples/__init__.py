"""Rows to examples: their text, their tokens, and splits that anyone can index."""
