import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

import promptmix
from promptmix.mixing import blocks
from promptmix.system.errors import VocabularyError

DIVIDING = [{"name": "t", "jinja": "{{ (12 // n) }} of {{ text }} ||| {{ text }}"}]
SIZES = {"batch_size": 2, "lengths": {"inputs": 32, "targets": 8}}


@pytest.fixture(autouse=True)
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path / "home"))


@pytest.fixture
def failing(write_experiment):
    def write(*bad):
        rows = [{"text": f"pet {row}", "n": int(row not in bad)} for row in range(10)]
        return write_experiment(rows={"d": rows}, templates={"d": DIVIDING})

    return write


def test_the_stream_fills_no_store_and_uses_one_that_is_there(write_experiment, cli, tmp_path):
    sheet = write_experiment()
    lazy = list(promptmix.stream("train", sheet, epochs=1))
    assert not list(tmp_path.glob("home/store/**/*.arrow"))
    cli("prepare", "pets_kind", "-e", sheet)
    stream = promptmix.stream("train", sheet, epochs=1)
    assert [member.stored is not None for member in stream.order.members] == [True, False]
    assert list(stream) == lazy


def test_text_needs_no_vocabulary(write_experiment, tmp_path):
    (tmp_path / "broken.model").write_text("no vocabulary")
    sheet = write_experiment(toml='vocabulary = "broken.model"')
    for name in ("train", "pets_kind_score_eval"):
        stream = promptmix.stream(name, sheet, text_only=True)
        assert next(stream)["inputs_pretokenized"]
        stream.load_state_dict(stream.state_dict())
    with pytest.raises(VocabularyError):
        next(promptmix.stream("train", sheet))


def test_reading_in_small_pieces_gives_the_same_examples(monkeypatch):
    whole = list(promptmix.stream("sample_*", "sample", epochs=2))
    monkeypatch.setattr(blocks, "_PIECE_BYTES", 1500)
    assert list(promptmix.stream("sample_*", "sample", epochs=2)) == whole


def test_a_failing_row_is_named_with_the_way_past_it(failing):
    with pytest.raises(promptmix.PromptmixError, match=r"row 4 .*skip_failing_rows=True"):
        list(promptmix.stream("train", failing(4), epochs=1))


def test_the_next_row_takes_the_place_of_a_failing_one_and_is_counted(failing, caplog):
    sound = [x["row"] for x in promptmix.stream("train", failing(), epochs=2)]
    sheet = failing(3, 4, 9)
    stream = promptmix.stream("train", sheet, epochs=2, skip_failing_rows=True)
    assert [x["row"] for x in stream] == [{3: 5, 4: 5, 9: 0}.get(row, row) for row in sound]
    assert stream.failing_rows == 6
    assert caplog.text.count("d_t skips its failing rows") == 1

    batches = promptmix.batches("train", sheet, epochs=2, skip_failing_rows=True, **SIZES)
    list(batches)
    assert (batches.counts.examples, batches.counts.failing_rows) == (20, 6)


def test_a_template_that_always_fails_is_not_skipped(failing):
    with pytest.raises(promptmix.PromptmixError, match="fail too"):
        next(promptmix.stream("train", failing(*range(10)), skip_failing_rows=True))


def test_longer_rows_hold_the_same_examples_with_less_padding(write_experiment, cli):
    sheet = write_experiment(
        rows={
            "d": [{"text": "the " * (17 + row % 2) + "a " * 99 * (row == 0)} for row in range(50)]
        },
        templates={"d": [{"name": "t", "jinja": "{{ text }} ||| a"}]},
    )

    def read(**options):
        stream = promptmix.batches("train", sheet, epochs=40, **SIZES, **options)
        examples = Counter(
            tuple(ids[segments == n])
            for batch in stream
            for ids, segments in zip(
                batch["encoder_input_tokens"], batch["encoder_segment_ids"], strict=True
            )
            for n in range(1, segments.max() + 1)
        )
        counts = stream.counts
        return examples, counts.input_padding / (counts.input_padding + counts.input_tokens)

    lengths = ("--inputs-length", 32, "--targets-length", 8)
    estimate = cli("plan", "train", "-e", sheet, "--padding", *lengths, "--json").json["padding"]
    (short, much), (long, little) = read(), read(row_lengths=estimate["recommended"])
    assert short == long
    assert max(map(len, long)) == 32
    assert much == pytest.approx(estimate["candidates"][0]["padding"]["inputs"], abs=0.02)
    assert much > 0.4 > 0.1 > little
    assert "--row-lengths " in cli("plan", "train", "-e", sheet, "--padding", *lengths).out
    with pytest.raises(promptmix.PromptmixError, match="Lower the lengths"):
        promptmix.plan("train", sheet, padding=True, inputs_length=10**30)


@pytest.mark.parametrize(
    "options",
    [
        {"row_lengths": {"inputs": 31, "targets": 8}},
        {"row_lengths": {"inputs": 64}},
        {"row_lengths": {"inputs": 64, "targets": 8}, "pack": False},
    ],
)
def test_rows_that_cannot_be_filled_are_refused(write_experiment, options):
    with pytest.raises(ValueError, match="row_lengths"):
        promptmix.batches("train", write_experiment(), **SIZES, **options)


@pytest.mark.slow
def test_long_documents_are_read_in_bounded_memory(write_experiment):
    words = np.array(["the", "service", "was", "good", "and", "slow"])
    draws = np.random.default_rng(0).integers(len(words), size=(20, 200_000))
    sheet = write_experiment(
        rows={"d": [{"text": " ".join(words[row])} for row in draws]},
        templates={"d": [{"name": "t", "jinja": "{{ text }} ||| a"}]},
        toml="field_limit = 0",
    )
    # Unbounded, one window of these would be 4 GB of text.
    script = (
        "import promptmix, sys; "
        "next(promptmix.batches('train', sys.argv[1], batch_size=2)); "
        "next(promptmix.stream('train', sys.argv[1]))"
    )
    limited = 'ulimit -d 2000000 && exec "$0" "$@"'
    command = ["sh", "-c", limited, sys.executable, "-c", script, sheet]
    subprocess.run(command, check=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})


def test_a_budget_of_tokens_counts_the_rows_that_replace_failing_ones(write_experiment):
    rows = [{"text": "the " * (1 + row % 7), "by": int(row % 10 != 3)} for row in range(200)]
    sheet = write_experiment(
        toml='[mixtures.mix]\ngroups = ["train"]\nunit = "tokens"\nbudget = 2500',
        rows={"d": rows},
        templates={"d": [{"name": "t", "jinja": "{{ (1 // by) }} {{ text }} ||| a"}]},
    )
    for _ in ("measured", "remembered"):
        stream = promptmix.batches("mix", sheet, skip_failing_rows=True, **SIZES)
        list(stream)
        assert stream.counts.input_tokens + stream.counts.target_tokens == pytest.approx(
            2500, abs=6
        )
        assert stream.counts.failing_rows > 20
