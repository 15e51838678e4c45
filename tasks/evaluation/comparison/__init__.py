"""Whether groups of saved runs differ by more than their examples and seeds explain."""
