"""Importing this module registers the T0 experiment in seqio."""

from . import register

register("t0")
