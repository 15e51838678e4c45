"""Finds evaluation data that is also training data.

It compares source rows, so templates and column names make no difference. `sides.py` says which
splits are compared, `keys.py` what counts as shared text, and `index.py` what is boilerplate.

- `dataset-overlap`, an error: one split is on both sides, as the same content, the same file, or
  the same Hub dataset and split.
- `text-overlap`: evaluation rows have text that is in training rows. It is an error if an
  evaluation mixture takes the dataset, and otherwise a warning.
- `overlap-incomplete`, a note: a split was not searched, or the index was sampled.
"""
