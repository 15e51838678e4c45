"""Manifests, audio, transcripts and features."""
