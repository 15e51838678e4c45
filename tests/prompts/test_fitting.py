import numpy as np
import pytest

import promptmix
from promptmix.examples.lazy import LazySplit
from promptmix.system.errors import PromptmixError
from promptmix.vocabulary import VocabularySpec, load_encoder

SENTENCES = [f"The {animal} came to the door at night." for animal in ("cat", "dog", "fox", "hen")]
PASSAGE = " ".join(SENTENCES)
ASK = "{{ text }}\nQuestion: {{ question }} ||| {{ text }}"


@pytest.fixture
def tokens(sample_vocabulary):
    encoder = load_encoder(VocabularySpec.from_file(sample_vocabulary))
    return lambda text: len(encoder.encode(text))


@pytest.fixture
def fitted(write_experiment):
    def fitted(length, rows, jinja=ASK, shots=0, **template):
        toml = f"""fit = "sentences"\ninputs_length = {length}
            [mixtures.m]\ngroups = ["train"]\nshots = {shots}"""
        templates = {"pets": [{"name": "t", "jinja": jinja, **template}]}
        sheet = write_experiment(toml=toml, templates=templates, rows={"pets": rows})
        (task,) = promptmix.load(sheet).mixtures["m"].tasks
        made = LazySplit(task, "train").of_rows(range(len(rows)))
        columns = made.table.to_pydict()
        encoder = load_encoder(task.vocabulary)
        assert columns["inputs"] == list(map(encoder.encode, columns["inputs_pretokenized"]))
        return made, columns["inputs_pretokenized"], columns

    return fitted


@pytest.mark.parametrize("spare", [0, 5])
def test_whole_sentences_go_from_the_end_and_the_target_stays(fitted, tokens, spare):
    wanted = f"{SENTENCES[0]} {SENTENCES[1]}\nQuestion: Who?"
    rows = [{"text": "Short.", "question": "Why?"}, {"text": PASSAGE, "question": "Who?"}]
    made, inputs, columns = fitted(tokens(wanted) + spare, rows)

    assert inputs == ["Short.\nQuestion: Why?", wanted]
    assert columns["targets_pretokenized"][1] == PASSAGE
    assert (made.fitted, made.impossible) == (1, 0)


def test_words_go_if_one_sentence_is_too_long(fitted, tokens):
    wanted = "The cat came to\nQuestion: Who?"
    assert fitted(tokens(wanted), [{"text": PASSAGE, "question": "Who?"}])[1] == [wanted]


def test_the_longest_field_loses_first_at_any_depth(fitted, tokens):
    three = " ".join(SENTENCES[:3])
    row = {"a": {"texts": [f"{PASSAGE} {PASSAGE}"]}, "b": PASSAGE}
    jinja = "{{ a.texts[0] }} / {{ b }} ||| x"
    assert fitted(tokens(f"{PASSAGE} / {PASSAGE}"), [row], jinja)[1] == [f"{PASSAGE} / {PASSAGE}"]
    assert fitted(tokens(f"{three} / {three}"), [row], jinja)[1] == [f"{three} / {three}"]


def test_choices_and_the_templates_words_are_never_cut(fitted, tokens):
    rows = [{"text": PASSAGE, "question": "Who?"}]
    for jinja, choices in ((ASK, "{{ text }} ||| no"), (PASSAGE + " {{ question }} ||| no", "no")):
        made, inputs, _ = fitted(tokens(PASSAGE), rows, jinja, answer_choices=choices)
        assert PASSAGE in inputs[0]
        assert (made.fitted, made.impossible) == (0, 1)


def test_demonstrations_go_before_any_sentence(fitted, tokens):
    rows = [{"text": PASSAGE, "n": n} for n in range(4)]
    jinja = "{{ text }} ||| {{ n }}"
    one_shot = fitted(2 * tokens(PASSAGE) + 5, rows, jinja, shots=3)[1]
    assert all(text.count(PASSAGE) == 2 and text.endswith(f"\n\n{PASSAGE}") for text in one_shot)
    assert fitted(tokens(PASSAGE) - 1, rows, jinja, shots=3)[1] == [" ".join(SENTENCES[:3])] * 4


def test_the_sentences_filter(fitted):
    jinja = "{{ text | sentences | last }} ||| x"
    assert fitted(999, [{"text": PASSAGE}], jinja)[1] == SENTENCES[-1:]


def test_every_reader_gets_the_fitted_text(seqio, cli, write_experiment, tokens, tmp_path):
    from promptmix.evaluation.split import EvalSplit
    from promptmix.examples.lazy import LazySplit

    def write(length):
        toml = f'fit = "sentences"\ninputs_length = {length}'
        return write_experiment(toml=toml, rows={"pets": [{"text": PASSAGE, "label": 0}]})

    cli("prepare", "pets_kind", "-e", write(999))
    wanted = f"{SENTENCES[0]}?"
    sheet = write(tokens(wanted))
    (cached,) = cli("cache", "pets_kind", "-e", sheet, "--out", tmp_path / "c", "--json").json[
        "tasks"
    ]
    assert cached["fitted"] == 1

    experiment = promptmix.register(sheet)
    seqio.set_global_cache_dirs([str(tmp_path / "c")])
    for use_cached in (False, True):
        (example,) = seqio.TaskRegistry.get("pets_kind").get_dataset(None, use_cached=use_cached)
        assert example["inputs_pretokenized"] == wanted
    assert next(promptmix.stream("pets_kind_score_eval", sheet))["inputs_pretokenized"] == wanted
    task = experiment.tasks["pets_kind"]
    assert [each.inputs for each in EvalSplit(task, LazySplit(task, "train"), None)] == [wanted]


@pytest.mark.parametrize("toml", ['fit = "sentences"', "inputs_length = 9", 'fit = "words"'])
def test_half_a_setting_is_an_error(write_experiment, toml):
    with pytest.raises(PromptmixError, match=r"mine\.toml:3"):
        promptmix.load(write_experiment(toml=toml))


@pytest.mark.parametrize(
    ("pattern", "kept"),
    [
        ("imdb_", ()),
        ("super_glue_multirc_", ("question", "answer")),
        ("super_glue_boolq_", ("question",)),
    ],
)
def test_real_prompts_fit_and_keep_their_question(real, tmp_path, pattern, kept):
    (tmp_path / "fit.toml").write_text('extends = "t0"\nfit = "sentences"\ninputs_length = 256')
    tasks = real(tmp_path / "fit.toml").tasks.values()
    for task in (task for task in tasks if task.name.startswith(pattern) and not task.score_eval):
        reader = LazySplit(task, task.dataset.source.eval_split())
        numbers = np.arange(0, len(reader.rows), 150)
        made = reader.of_rows(numbers)
        assert (made.fitted > 0, made.impossible) == (True, 0)
        # The template's own last words, unless it ends in a field.
        ending = task.prompt.template.jinja.split("|||")[0].split("}")[-1].strip()
        rows = reader.rows.take(numbers).to_pylist()
        for example, row in zip(made.table.to_pylist(), rows, strict=True):
            text = example["inputs_pretokenized"]
            assert len(example["inputs"]) <= 256
            assert text.endswith(ending)
            assert all(row[name].strip() in text for name in kept)


def test_a_draw_never_parts_the_input_from_its_target(fitted, tokens):
    rows = [{"text": PASSAGE}] * 4
    gap = "{% set s = text | sentences | choice %}{{ text | replace(s, '_') }} ||| {{ s }}"
    made, inputs, columns = fitted(tokens(SENTENCES[0]) + 9, rows, gap)
    assert inputs == [PASSAGE.replace(target, "_") for target in columns["targets_pretokenized"]]
    assert made.impossible == 4

    worded = "{{ ['A', 'B'] | choice }} {{ text }} ||| {{ text }}"
    assert fitted(tokens(PASSAGE), rows, worded)[0].fitted == 4
