"""The one path from source rows to tokenised examples, and the places they are kept."""
