"""Finds what would spoil a run, before it costs one."""
