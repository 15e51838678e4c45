import hashlib
import multiprocessing
import pickle
import re
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from train_segmenter import treebank

from promptmix.segmenter import Segmenter, default_model_fingerprint
from promptmix.segmenter.segmenter import DEFAULT_MODEL

FRAGMENTS = [
    "It",
    "rained",
    "Dr.",
    ".",
    "?",
    " ",
    " ",
    "\n",
    "\r\n\r\n",
    "\xa0",
    "(",
    ")",
    "😀",
    "雨",
]
ADDRESSES = ["www.example.com/a", "me@example.org"]
texts = st.lists(st.sampled_from([*FRAGMENTS, *ADDRESSES, "\ud800"]) | st.text(), max_size=30).map(
    "".join
)


def tokens(segmenter, text):
    return [[token.text for token in sentence.tokens] for sentence in segmenter.scan(text)]


def test_english(english):
    text = " Dr. Lee paid $3.50 for it.\nI don't\tknow why!\n\nA title"

    assert english.sentences(text) == [
        "Dr. Lee paid $3.50 for it.",
        "I don't\tknow why!",
        "A title",
    ]
    assert tokens(english, text)[:2] == [
        ["Dr.", "Lee", "paid", "$", "3.50", "for", "it", "."],
        ["I", "don't", "know", "why", "!"],
    ]


@pytest.mark.parametrize("blank", ["", " \n\n\t\u3000", []])
def test_blank_input_has_no_sentences(english, blank):
    assert english.sentences(blank) == []


def test_items_of_a_list_are_paragraphs(english):
    assert english.sentences(["one and", "two"]) == ["one and", "two"]


def test_segment_refuses_a_bare_string(english):
    with pytest.raises(TypeError, match="list of texts"):
        english.segment("One. Two.")


@given(text=texts, repeats=st.sampled_from([1, 1, 1, 40]))
def test_sentences_and_tokens_are_ordered_slices_that_cover_the_text(english, text, repeats):
    text *= repeats
    [sentences] = english.segment([text])

    for spans in (sentences, [token for sentence in sentences for token in sentence.tokens]):
        end = 0
        for span in spans:
            assert end <= span.start < span.end
            assert not text[end : span.start].strip()
            assert span.text == text[span.start : span.end] == span.text.strip()
            assert not re.search(r"\n\s*\n", span.text)
            end = span.end
        assert not text[end:].strip()


@settings(max_examples=40)
@given(batch=st.lists(texts, max_size=4))
def test_results_do_not_depend_on_the_batch(english, batch):
    together = english.segment(["antidisestablishmentarianism " * 40, *batch])[1:]

    assert [[[t.text for t in s.tokens] for s in found] for found in together] == [
        tokens(english, text) for text in batch
    ]
    assert tokens(english, "\n\n".join(batch)) == [s for t in batch for s in tokens(english, t)]


def test_a_model_that_mixes_rows_of_a_batch_gets_no_chance_to(write_model):
    # As dynamic quantisation does, this takes a maximum over the whole batch.
    mixing = "top = ReduceMax(units) all = Max(units, top) output = Gather(table, all)"
    segmenter = Segmenter(write_model(mixing))

    assert [len(found) for found in segmenter.segment(["abc", "ab."])] == [1, 3]
    assert segmenter.sentences("abc\n\nab.") == ["abc", "a", "b", "."]


@pytest.mark.parametrize("unit", ["a", "😀", "雨。", "a.", "\n "])
def test_long_text_without_words_is_covered(english, unit):
    text = unit * 10_000

    assert "".join(english.sentences(text)) == text.strip()


def test_labels_end_tokens_and_sentences(write_model):
    assert tokens(Segmenter(write_model()), " a,  b\tc+ d! e. f") == [
        ["a,", "b\tc+", "d!"],
        ["e."],
        ["f"],
    ]


def test_a_model_with_three_labels(write_model):
    segmenter = Segmenter(write_model(marks={",": 1, ".": 2}, scores=3))

    assert tokens(segmenter, "a, b. c") == [["a,", "b."], ["c"]]


def test_a_token_of_whitespace_is_dropped_with_its_label(write_model):
    segmenter = Segmenter(write_model(marks={",": 1, " ": 2}))

    assert tokens(segmenter, "a, b c") == [["a,", "b"], ["c"]]


def test_no_ssplit_gives_a_sentence_for_each_paragraph(write_model):
    segmenter = Segmenter(write_model(config={"no_ssplit": True}))

    assert tokens(segmenter, "a. b.\n \nc. d") == [["a.", "b."], ["c.", "d"]]


def test_skip_newline_hides_line_feeds_from_the_model(write_model):
    segmenter = Segmenter(write_model(marks={" ": 2}, config={"skip_newline": True}))

    assert segmenter.sentences("a\nb \n c\n\nd") == ["a\nb", "c", "d"]


def test_an_address_is_never_split(write_model):
    assert tokens(Segmenter(write_model()), "www.a.com/b,c, a.b@c.org") == [
        ["www.a.com/b,c", ",", "a.b@c.org"]
    ]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_used_segmenter_can_be_pickled_and_forked(english):
    text = "It rained. We stayed in."
    expected = english.sentences(text)

    assert pickle.loads(pickle.dumps(english)).sentences(text) == expected
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(english.sentences(text)), daemon=True)
    child.start()
    assert results.get(timeout=60) == expected
    child.join()


def test_the_fingerprint_is_of_the_file_and_loads_no_library():
    code = (
        "import sys, promptmix.segmenter as s; s.Segmenter(); s.default_model_fingerprint();"
        "print({'numpy', 'onnxruntime'} & set(sys.modules))"
    )
    content = DEFAULT_MODEL.read_bytes()

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
    assert default_model_fingerprint() == hashlib.sha256(content).hexdigest()
    assert len(content) < 1_000_000


def test_scores_on_the_english_web_treebank(english, shared):
    gold = treebank.read_treebank(shared / "data/ud/en_ewt-ud-dev.conllu.gz")
    found = english.segment([treebank.raw_text(paragraph) for paragraph in gold])

    token_f1, sentence_f1 = treebank.scores(gold, found)

    assert sum(map(len, gold)) == 2001
    assert token_f1 >= 99.0
    assert sentence_f1 >= 87.5
