"""Tests whether groups of saved runs differ by more than the noise of examples and seeds."""
