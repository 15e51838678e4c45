"""What a character can end."""

NOTHING, TOKEN, SENTENCE, MULTIWORD, MULTIWORD_SENTENCE = range(5)
COUNT = 5
