"""`where`, `templates_of`, `field_limit`, `several_targets`, and what else xP3 needs."""

import hashlib
import json
import unicodedata
from dataclasses import replace

import pytest

import promptmix
from promptmix.examples.fingerprints import recipe
from promptmix.examples.lazy import LazySplit
from promptmix.prompts.rows import read_batch
from promptmix.system.errors import ExperimentError, TemplateError

ROWS = [{"text": f"pet {n}", "label": None if n % 3 else n} for n in range(9)]
SAY = [{"name": "say", "jinja": "{{ text }} ||| {{ label | default(0) }}"}]


@pytest.fixture
def load(write_experiment):
    def run(settings="", templates=SAY, rows=ROWS, top=""):
        toml = f"{top}\n[datasets.d]\n{settings}"
        return promptmix.load(write_experiment(None, toml, {"d": templates}, {"d": rows}))

    return run


def render(task, count=None, split="train"):
    lazy = LazySplit(task, split)
    numbers = range(count or len(lazy.rows))
    return lazy.maker.renderer.render(read_batch(lazy.rows, numbers, lazy.maker.renderer.names))


def test_where_drops_rows_from_the_count_the_index_and_the_demonstrations(load):
    task = load('where = "label is not none"').tasks["d_say"]
    few_shot = LazySplit(replace(task, prompt=replace(task.prompt, shots=2)), "train")
    inputs = few_shot.of_rows(range(9)).table["inputs_pretokenized"]

    assert (render(task).rows, render(task).dropped) == ([0, 3, 6], {"filtered": 6})
    assert LazySplit(task, "train").kept.dropped.tolist() == [1, 2, 4, 5, 7, 8]
    assert {text.count("pet") for text in inputs.to_pylist()} == {3}
    assert not any("None" in text for text in inputs.to_pylist())
    assert len(LazySplit(load('missing = "print"').tasks["d_say"], "train")) == 9


def test_where_sees_columns_that_no_template_reads_and_bars_as_written(load):
    rows = [{"text": "a", "label": 1, "note": note} for note in ("x ||| y", "x")]
    task = load("""where = "'|||' in note" """, rows=rows).tasks["d_say"]

    assert (render(task).rows, LazySplit(task, "train").kept.dropped.tolist()) == ([0], [1])


@pytest.mark.parametrize(
    ("where", "error", "message"),
    [
        ("{{ label }}", ExperimentError, "where is not a Jinja condition"),
        ("lable is not none", TemplateError, "where reads 'lable'.*Did you mean 'label'"),
        ("label > 2", TemplateError, "where fails on row 1 "),
    ],
)
def test_a_bad_where_names_its_line(load, where, error, message):
    with pytest.raises(error, match=rf"mine\.toml:5: {message}"):
        render(load(f'where = "{where}"').tasks["d_say"])


def test_where_may_ask_whether_a_column_exists(load):
    task = load('where = "gold is not defined or gold"\nmissing = "print"').tasks["d_say"]
    assert len(render(task).rows) == 9


def test_each_setting_changes_the_fingerprint_only_when_set(load):
    def of(settings):
        return recipe(load(settings).tasks["d_say"])

    assert of("") == of('where = ""\nseveral_targets = false\nfield_limit = 0')
    for settings in ('where = "label"', "several_targets = true", "field_limit = 2048"):
        assert of(settings) != of("")


def test_a_dataset_borrows_templates_and_has_its_own_field_limit(write_experiment):
    rows = dict.fromkeys("ab", [{"text": "word " * 20, "label": 1}])  # noqa: RUF024
    toml = 'field_limit = 20\n[datasets.b]\nfield_limit = 0\ntemplates_of = "{}"'
    tasks = promptmix.load(write_experiment(None, toml.format("a"), {"a": SAY}, rows)).tasks

    assert [len(render(tasks[name]).cuts) for name in ("a_say", "b_say")] == [1, 0]
    with pytest.raises(ExperimentError, match=r"mine\.toml:6: templates_of names 'a/en'"):
        promptmix.load(write_experiment(None, toml.format("a/en"), {"a": SAY}, rows))


def test_several_targets_are_references_or_else_the_count_names_the_key(load, cli):
    templates = [{"name": "say", "jinja": "{{ text }} ||| {{ all | join('|||') }}"}]
    rows = [{"text": "q", "all": all} for all in (["a", " b"], ["c"], ["", "d ||| e"])]
    rendered = render(load("several_targets = true", templates, rows).tasks["d_say"])
    assert rendered.targets == ["a", "c", "d ||| e"]
    assert rendered.references == [["a", "b"], ["c"], ["d ||| e"]]

    experiment = load("", templates, rows)
    assert render(experiment.tasks["d_say"]).dropped == {"too_many_separators": 2}
    for command in ("show", "check"):
        result = cli(command, "d_say", "-e", experiment.argument)
        assert "several_targets = true" in " ".join((result.out + result.err).split())


def test_a_mixture_keeps_the_templates_of_its_languages(load):
    listed = {"a": ["en"], "b": ["en", "zh"], "c": []}
    templates = [SAY[0] | {"name": name, "languages": each} for name, each in listed.items()]
    top = '[mixtures.m]\ngroups = "train"\nlanguages = ["ZH", "ko"]\nprompts = "first_original"'
    mixture = load("", templates, top=top).mixtures["m"]

    assert [task.name for task in mixture.tasks] == ["d_b"]
    assert {item.reason for item in mixture.left_out} == {"not in ZH or ko"}


@pytest.mark.parametrize(("key", "name", "what"), [("x", "b", "id"), ("y", "a", "name")])
def test_the_later_of_two_equal_ids_or_names_wins(load, key, name, what):
    text = f"templates:\n  x: {{name: a, jinja: old}}\n  {key}: {{name: {name}, jinja: new}}"
    experiment = load("", text)
    [task], [notice] = experiment.tasks.values(), experiment.notices

    assert (task.name, task.prompt.template.jinja) == (f"d_{name}", "new")
    assert f":2: this template is not used, since '{name}' at line 3 has the same {what}" in (
        notice.message
    )


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_a_task_name_is_composed(load, form):
    name = unicodedata.normalize(form, "résumé 요약")

    assert list(load("", [SAY[0] | {"name": name}]).tasks) == ["d_résumé_요약"]


def test_xp3_gives_the_text_of_its_own_code(shared, write_experiment):
    expected = json.loads((shared / "expected/collections/xp3.json").read_text())
    sheet, toml = "dataset,source\n", f'templates = ["{shared}/data/collections/xp3/templates"]\n'
    toml += 'field_limit = 2048\nmissing = "print"\ninteger_labels = "positions"\n'
    for number, (folder, entry) in enumerate(expected.items()):
        sheet += f"d{number},train={shared / 'data' / entry['rows_file']}\n"
        toml += f'[datasets.d{number}]\ntemplates_of = "{folder}"\nseveral_targets = true\n'
    tasks = promptmix.load(write_experiment(sheet, toml, {}, {})).tasks.values()
    by_name = {(task.dataset.name, task.prompt.template.name): task for task in tasks}

    compared = 0
    for number, entry in enumerate(expected.values()):
        for name, known in entry["templates"].items():
            made = render(by_name[f"d{number}", name], entry["rows"])
            # Beside answer choices, a reference is whole even where the target is cut.
            answers = zip(made.targets, made.references, strict=True)
            targets = [[target, *references[1:]] for target, references in answers]
            items = zip(made.inputs, targets, strict=True)
            lines = [json.dumps(item) + "\n" for item in items if item[1] != ["<NO LABEL>"]]
            digest = hashlib.sha256("".join(lines).encode()).hexdigest()[:16]
            assert (len(lines), digest) == (known["count"], known["digest"]), name
            compared += 1
    assert compared == 82
