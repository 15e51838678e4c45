"""Importing this module registers the D4 experiment in seqio."""

from . import register

register("d4")
