"""How much of a mixture each task gets."""
