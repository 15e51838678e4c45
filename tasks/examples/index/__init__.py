"""One pass over the rows of a split, and the index of what it learns."""
