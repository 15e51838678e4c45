"""The folder in which `eval` saves its answers and scores."""
