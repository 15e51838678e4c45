"""The shapes `alpaca`, `pairs` and `natural-instructions`. The rows are model-written."""

import hashlib
import json

import pytest

import promptmix
from promptmix.examples.index.split_index import drop_warnings, find_indexes
from promptmix.examples.lazy import LazySplit
from promptmix.prompts.rows import read_batch
from promptmix.system.errors import TemplateError
from promptmix.vocabulary import load_tokenizer

ODD = "  def f():\r\n\treturn '{{name}} ||| {% x %}'  \n\n" + "long " * 600
TASK_FILE = {
    "Definition": [" Name the young ", "Unused."],
    "Positive Examples": [
        {"input": "cow", "output": "calf!", "explanation": "It is"},
        {"input": "dog", "output": "puppy", "explanation": "So it is."},
        {"input": "hen", "output": "chick", "explanation": "Never shown"},
    ],
    "Negative Examples": [{"input": "cat", "output": "foal", "explanation": "No"}],
}
DEFINITION = "Definition: Name the young.\n\n"
COW = " Positive Example 1 -\nInput: cow.\n Output: calf!\n"
DOG = " Positive Example 2 -\nInput: dog.\n Output: puppy.\n"
GOAT = "Now complete the following example -\nInput: goat ||| {{x}}\nOutput:"
INSTANCE = TASK_FILE | {"input": "goat ||| {{x}}", "output": ["kid", "goatling"]}


@pytest.fixture
def split(write_experiment):
    def open_split(shape, rows, task=None, top="", settings=""):
        toml = f'{top}\n[datasets.d]\nshape = "{shape}"\n{settings}'
        experiment = promptmix.load(write_experiment(None, toml, {}, {"d": rows}))
        return LazySplit(experiment.tasks[f"d_{task or shape}"], "train")

    return open_split


def make(split, *more):
    batch = read_batch(split.rows, range(len(split.rows)), split.maker.renderer.names)
    made = split.maker.make(batch, ["inputs_pretokenized", "targets_pretokenized", *more])
    assert split.kept.dropped.tolist() == sorted({*batch.numbers} - {*made.rendered.rows})
    return [tuple(row.values()) for row in made.table.to_pylist()], made


def test_alpaca_joins_instruction_and_input_and_changes_neither(split):
    rows = [
        {"instruction": "Add.", "input": "1 and 2", "output": 3},
        {"instruction": ODD, "input": " ", "output": ODD},
        {"instruction": "Greet.", "output": "Hi"},
        {"instruction": "", "output": "Hi"},
        {"instruction": "Greet.", "output": None},
        {"instruction": ["Greet."], "output": "Hi"},
    ]
    examples, made = make(split("alpaca", rows))

    assert examples == [("Add.\n\n1 and 2", "3"), (ODD, ODD), ("Greet.", "Hi")]
    assert made.dropped == {"no_input": 1, "no_target": 1, "field_not_text": 1}


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": ODD, "completion": " b"},
        {"inputs": ODD, "targets": " b"},
        {"inputs": [5], "targets": [6], "inputs_pretokenized": ODD, "targets_pretokenized": " b"},
    ],
)
def test_pairs_are_taken_as_written(split, row):
    assert make(split("pairs", [row]))[0] == [(ODD, " b")]


def test_half_a_pair_names_the_columns(split):
    half = split("pairs", [{"prompt": "a", "targets": "b"}])
    [finding] = promptmix.check(half.task.name, half.task.dataset.place.rpartition(":")[0]).findings

    assert "'prompt' with 'completion' or 'inputs' with 'targets'" in finding.message


def test_filtered_rows_are_not_called_malformed(split):
    rows = [{"prompt": "a", "completion": "b" * (n != 3), "n": n} for n in range(6)]
    pairs = split("pairs", rows, settings='where = "n > 1"')

    assert make(pairs)[1].dropped == {"filtered": 2, "no_target": 1}
    for _ in ("scanned", "from the index"):
        [warning] = drop_warnings(pairs, find_indexes([pairs])[0])
        assert "drops 1 of its 6 rows as malformed (no_target), first row 3" in warning


@pytest.mark.parametrize(
    ("task", "shown"),
    [
        ("definition", ""),
        ("definition_pos2", f"{COW}\n{DOG}\n"),
        (
            "definition_pos2_neg2_explanations",
            f"{COW} Explanation: It is.\n\n{DOG} Explanation: So it is.\n\n"
            " Negative Example 1 -\nInput: cat.\n Output: foal.\n Explanation: No.\n\n",
        ),
    ],
)
def test_an_instance_follows_its_definition_and_examples(split, task, shown):
    rows = [INSTANCE, INSTANCE | {"output": []}]
    [(inputs, _, references)], made = make(split("natural-instructions", rows, task), "references")

    assert (inputs, references) == (DEFINITION + shown + GOAT, ["kid", "goatling"])
    assert made.dropped == {"no_target": 1}


def test_the_target_is_drawn_by_the_seed_and_the_row(split):
    def targets(seed):
        made = split("natural-instructions", [INSTANCE] * 30, "definition", f"seed = {seed}")
        return [target for _, target in make(made)[0]]

    assert set(targets(0)) == {"kid", "goatling"}
    assert targets(0) == targets(0) != targets(1)


def test_a_broken_example_is_an_error(split):
    rows = [INSTANCE | {"Positive Examples": [{"input": "cow"}]}]

    with pytest.raises(TemplateError, match=r"row 0 .*Positive Example 1 has no text as its 'out"):
        make(split("natural-instructions", rows, "definition_pos2"))


def test_fitting_drops_examples_from_the_last_before_it_cuts_the_instance(split):
    def fitted(text, row=INSTANCE):
        tokenizer = load_tokenizer(split("natural-instructions", [row], "definition").task.tokens)
        top = f'fit = "sentences"\ninputs_length = {len(tokenizer.encode(text))}'
        return make(split("natural-instructions", [row], "definition_pos2", top))[0][0][0]

    for shown in (f"{COW}\n{DOG}\n", f"{COW}\n", ""):
        assert fitted(DEFINITION + shown + GOAT) == DEFINITION + shown + GOAT
    short = f"{DEFINITION}Now complete the following example -\nInput: The goat is old.\nOutput:"
    assert fitted(short, INSTANCE | {"input": "The goat is old. " * 40}) == short


def test_real_task_files_give_the_inputs_of_tk_instruct(shared, write_experiment):
    expected = json.loads((shared / "expected/collections/natural_instructions.json").read_text())
    files = sorted((shared / "data/collections/natural-instructions/tasks").glob("*.json"))
    sheet = "dataset,source\n" + "".join(f"{file.stem},{file}\n" for file in files)
    keys = 'shape = "natural-instructions"\nrows_at = "Instances"'
    toml = "".join(f"[datasets.{file.stem}]\n{keys}\n" for file in files)
    experiment = promptmix.load(write_experiment(sheet, toml, {}, {}))

    assert len(experiment.tasks) == 3 * len(files) > 3 * len(expected) > 0
    for task in experiment.tasks.values():
        examples, made = make(LazySplit(task, "train"), "references")
        assert not made.dropped
        assert all(target in references for _, target, references in examples)
        if known := expected.get(task.dataset.name):
            lines = "".join(json.dumps(inputs + " ") + "\n" for inputs, *_ in examples)
            digest = hashlib.sha256(lines.encode()).hexdigest()[:16]
            assert digest == known["settings"][task.prompt.template.name]["digest"], task.name
