"""Turns rows into examples: their text, their tokens, and splits with random access."""
