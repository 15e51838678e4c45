"""Prompted multitask training: one sheet of datasets in, seqio tasks and mixtures out."""
