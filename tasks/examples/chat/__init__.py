"""Conversations as the ids of a decoder-only model."""
