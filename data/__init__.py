"""Experiments, facts about datasets and the sample."""
