"""SentencePiece's ids for many texts at once, exactly, and several times as fast."""
