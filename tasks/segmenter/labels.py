"""The model's label for a character, which says what ends there."""

NOTHING, TOKEN, SENTENCE, MULTIWORD, MULTIWORD_SENTENCE = range(5)
COUNT = 5
