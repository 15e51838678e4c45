"""An experiment as a dict, or as one TOML file."""

import copy
import pickle

import pandas
import pyarrow as pa
import pytest

import promptmix
from promptmix.system.errors import PromptmixError

ROWS = [{"text": f"pet {number}", "label": number % 2} for number in range(10)]
KIND = {
    "name": "kind",
    "jinja": "{{ text }}? ||| {{ answer_choices[label] }}",
    "answer_choices": ["cat", "dog"],
}
SAY = {"name": "say", "jinja": "Say it ||| {{ text }}", "original_task": False}
TOML = """[datasets.pets]
source = "pets"

[[datasets.pets.templates]]
name = "say"
jinja = "Say it ||| {{ text }}"
original_task = false

[[datasets.pets.templates]]
name = "kind"
jinja = "{{ text }}? ||| {{ answer_choices[label] }}"
answer_choices = "cat ||| dog"
"""


def pets(**keys):
    return {"datasets": {"pets": {"source": ROWS, "templates": [SAY, KIND]} | keys}}


def texts(experiment):
    return list(promptmix.stream("train", experiment, epochs=1, text_only=True))


@pytest.mark.parametrize("convert", [list, pandas.DataFrame, pa.Table.from_pylist])
def test_rows_in_memory_give_the_examples_of_the_files(write_experiment, convert):
    assert texts(pets(source=convert(ROWS))) == texts(write_experiment())


def test_a_dict_and_a_lone_toml_file_give_the_sheets_specs(write_experiment, sample_vocabulary):
    sheet = write_experiment()
    (lone := sheet.with_name("lone.toml")).write_text(f'vocabulary = "{sample_vocabulary}"\n{TOML}')
    settings = pets(source=sheet.with_name("pets")) | {"vocabulary": sample_vocabulary}
    before, expected = copy.deepcopy(settings), promptmix.load(sheet)

    for experiment in map(promptmix.load, (lone, settings)):
        assert (experiment.tasks, experiment.mixtures) == (expected.tasks, expected.mixtures)
        assert pickle.loads(pickle.dumps(experiment)) == experiment
    assert settings == before


def test_a_table_has_the_sheets_columns():
    columns = {"subset": "small", "category": "c", "groups": "a;b", "train_size": 7}
    experiment = promptmix.load(pets(**columns) | {"model": None})
    [dataset] = experiment.datasets
    assert (dataset.label, dataset.category, dataset.train_size) == ("pets/small", "c", 7)
    assert list(experiment.mixtures) == ["a", "b"]


def test_a_slash_marks_a_subset_only_of_a_known_dataset_or_if_told():
    tables = {"glue": {"cut": "end"}, "glue/mrpc": {}, "acme/pets": {}, "a/b": {"subset": "b"}}
    experiment = promptmix.load({"datasets": tables})
    names = [(dataset.name, dataset.subset) for dataset in experiment.datasets]
    assert names == [("glue", "mrpc"), ("acme/pets", None), ("a", "b")]
    assert experiment.tasks["glue_mrpc_equivalent"].prompt.cuts_end


def test_a_dict_extends_an_experiment_and_replaces_a_datasets_templates():
    tables = pets()["datasets"] | {"reviews": {"templates": [SAY]}}
    tasks = promptmix.load({"extends": "sample", "datasets": tables}).tasks
    assert [name for name in tasks if name.startswith("reviews")] == ["reviews_say"]
    assert "pets_say" in tasks


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (ROWS, "A list is not an experiment"),
        ({}, "experiment: there are no datasets"),
        (pets() | {"sed": 1}, "experiment: unknown setting 'sed'.*'seed'"),
        ({"datasets": ["pets"]}, "experiment: datasets must be a table"),
        ({"datasets": {"pets": pandas.DataFrame(ROWS)}}, "pets must be a table, not a DataFrame"),
        (pets(train_size="9"), r'\["pets"\]: train_size must be a whole number'),
        (pets(source=7), r'\["pets"\]: .*source'),
        (pets(templates=["a ||| b"]), "templates must be a list of tables"),
        (pets(templates=[SAY, {"name": "a"}]), r'\["templates"\]\[1\]: .*has no .jinja.'),
        (pets(templates=[SAY | {"choices": "a"}]), "Did you mean 'answer_choices'"),
        (pets(templates=[SAY | {"jinja": "{{ a"}]), r"\[0\]: the template 'say' is not valid"),
        (pets(templates=[SAY | {"jinja": ["a"]}]), r"\[0\]: jinja must be text in quotes"),
        (pets(templates=[SAY | {"metrics": object()}]), r"\[0\]: give only text"),
        (pets(templates=[SAY, SAY]), r"\[1\]:1: .*'pets_say'.*\[0\]:1\. Rename"),
        (pets(templates_of="imdb"), "no effect beside templates"),
        ({"extends": "sample", "datasets": {"reviews": {"source": ROWS}}}, "already listed"),
        ({"extends": "sample", "datasets": {"new": {}}}, "give it a source or groups"),
    ],
)
def test_a_mistake_names_its_place_in_the_dict(settings, message):
    with pytest.raises(PromptmixError, match=message):
        promptmix.load(settings)


def test_a_mistake_in_a_files_template_names_its_line(tmp_path):
    (tmp_path / "a.toml").write_text(TOML.replace("[label] }}", "[label"))
    with pytest.raises(PromptmixError, match=r"a\.toml:11: the template 'kind' is not valid"):
        promptmix.load(tmp_path / "a.toml")


def test_advice_is_a_call_in_python():
    with pytest.raises(PromptmixError, match=r'promptmix\.plan\("m", experiment=experiment\)'):
        promptmix.stream("m*", pets() | {"mixtures": {"m": {"groups": "train", "exclude": "*"}}})


def test_specs_have_short_reprs():
    t0 = promptmix.load("t0")
    assert repr(t0.mixtures["t0_train"]) == (
        "<MixtureSpec t0_train: 313 tasks from 38 datasets, rate t0>"
    )
    specs = [t0, t0.tasks, t0.mixtures, *t0.datasets, *t0.tasks.values(), *t0.mixtures.values()]
    assert max(len(repr(spec)) for spec in specs) < 250
