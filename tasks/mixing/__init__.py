"""The order in which examples are drawn."""
