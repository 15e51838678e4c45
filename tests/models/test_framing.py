import re

import pytest

from promptmix.models import ModelOptions
from promptmix.models.framing import UNLIMITED, ContinuationFraming, FewShotFraming
from promptmix.vocabulary.tokenizer import SpecialTokens


class Pieces:
    """A tokenizer whose ids are the matches of a pattern, to be readable."""

    special, eos_id = SpecialTokens(), "EOS"

    def __init__(self, pattern, prefix=""):
        self.pattern, self.prefix = pattern, prefix

    def encode(self, text):
        return re.findall(self.pattern, self.prefix + text)


@pytest.mark.parametrize(
    ("tokenizer", "context"),
    [
        (Pieces(r" ?\w+| "), ("it", " is")),
        (Pieces(r" ?\w+| ", prefix=" "), (" it", " is")),
        (Pieces(r"\w+ no| ?\w+| "), ("it", " is")),
    ],
    ids=["plain", "adds a space", "merges across spaces"],
)
def test_a_choice_follows_the_same_context_after_one_space(tokenizer, context):
    framing = ContinuationFraming(tokenizer, ModelOptions(), UNLIMITED)

    (request,) = framing.for_ranking(["it is "], [["no", "so true", " "]])

    assert request.context == context
    assert request.choices == ((" no",), (" so", " true"), ("EOS",))


@pytest.mark.parametrize(
    ("tokenizer", "context"),
    [
        (Pieces(r" ?\w+|\W"), ("?", "\n")),
        (Pieces(r" ?\w+|\W", prefix=" "), ("?", "\n")),
        (Pieces(r" ?\w+|\?\n|\W"), (" it", "?\n")),
    ],
    ids=["plain", "adds a space", "merges with punctuation"],
)
def test_after_demonstrations_even_a_cut_input_ends_with_a_line_feed(tokenizer, context):
    framing = FewShotFraming(tokenizer, ModelOptions(max_input_tokens=2), UNLIMITED)
    inputs = ["was it?\nno\n\nis it?"]

    (request,) = framing.for_ranking(inputs, [["no", "so true", " "]])

    assert (request.context, request.truncated) == (context, True)
    assert request.choices == (("no",), ("so", " true"), ("EOS",))
    assert framing.for_generation(inputs)[0].context == context
