"""SentencePiece vocabularies, with their own ids or shifted ones."""
