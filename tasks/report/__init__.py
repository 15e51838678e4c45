"""One self-contained HTML page about a mixture and the results of models."""
