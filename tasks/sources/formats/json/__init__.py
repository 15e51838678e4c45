"""JSON and JSON Lines, with each value as it was written."""
