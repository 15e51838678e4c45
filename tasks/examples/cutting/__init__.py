"""Shortening the text of an example that is too long."""
