"""Finds evaluation rows in the training data, and training rows that repeat.

`sides.py` says which splits are compared, and `texts.py` reads their rows. `search.py` makes one
pass over the training rows for `copies.py`, `rephrased.py` and `repeats.py`. `losses.py` says what
they found.
"""
