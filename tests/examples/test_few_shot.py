import json
from collections import Counter

import numpy as np
import pytest

import promptmix
from promptmix.examples.lazy import LazySplit
from promptmix.experiment.excluded_rows import write_excluded_rows
from promptmix.experiment.specs import ExcludedRows
from promptmix.system.errors import PromptmixError

# Row 4 has no label.
TRAIN = [{"text": f"t{n}", "label": -1 if n == 4 else n % 2} for n in range(6)]
SPLITS = {"train": TRAIN, "test": [{"text": "new", "label": 0}]}


@pytest.fixture
def write(write_experiment):
    def write(shots, top="", splits=SPLITS):
        toml = f'{top}\n[mixtures.few]\ngroups = ["train"]\nprompts = "original"\nshots = {shots}'
        return write_experiment(toml=toml, rows={"pets": splits})

    return write


def inputs(sheet, split="train", name="few"):
    examples = promptmix.stream(name, sheet, split, epochs=1)
    return {x["row"]: x["inputs_pretokenized"].split("\n\n") for x in examples}


def test_demonstrations_are_other_labelled_training_rows(write):
    labelled = {n: f"t{n}?\n{('cat', 'dog')[n % 2]}" for n in (0, 1, 2, 3, 5)}
    for row, (*shots, question) in inputs(write(4)).items():
        assert question == f"t{row}?"
        assert len(set(shots)) == 4
        assert set(shots) <= set(labelled.values()) - {labelled.get(row)}
    *shots, question = inputs(write(5), "test")[0]
    assert (set(shots), question) == (set(labelled.values()), "new?")


def test_draws_follow_the_seed_and_not_the_batch(write):
    sheet = write(2)
    whole = inputs(sheet)
    reader = LazySplit(promptmix.load(sheet).tasks["pets_kind_2shot"], "train")
    assert reader.of_rows(np.array([3])).table["inputs_pretokenized"].to_pylist() == [
        "\n\n".join(whole[3])
    ]
    assert inputs(sheet, name="pets_kind_2shot_score_eval") == whole
    assert inputs(write(2, "seed = 1")) != whole


def test_too_few_rows_or_no_training_split_is_an_error(write, tmp_path):
    with pytest.raises(PromptmixError, match=r"shots is 5.*only 4 of the 6 training rows"):
        inputs(write(5))
    (tmp_path / "pets/train.jsonl").unlink()
    with pytest.raises(PromptmixError, match="no train split"):
        inputs(write(1, splits={"test": TRAIN}), "test")


def test_changed_training_rows_redo_the_other_splits(write, tmp_path):
    sheet = write(1)
    inputs(sheet, "test")
    (tmp_path / "pets/train.jsonl").write_text(json.dumps({"text": "only", "label": 1}))
    assert inputs(sheet, "test") == {0: ["only?\ndog", "new?"]}


def test_rows_that_are_left_out_are_counted_and_never_shown(write, cli, tmp_path):
    rows = promptmix.load(write(2)).datasets[0].source.open("train")
    write_excluded_rows(
        tmp_path / "out.json", {"pets": ExcludedRows(rows.fingerprint, frozenset({0, 1}))}
    )
    sheet = write(2, 'leave_out = "out.json"')

    tasks = cli("prepare", "pets_say", "-e", sheet, "--workers", 1, "--json").json["tasks"]
    assert {task["split"]: task["dropped"] for task in tasks} == {
        "train": {"left_out": 2},
        "test": {},
    }
    assert {part[:2] for parts in inputs(sheet).values() for part in parts} == {"t2", "t3", "t5"}
    (tmp_path / "pets/train.jsonl").write_text(json.dumps(TRAIN[0]))
    assert "changed since" in cli("prepare", "pets_say", "-e", sheet).err


def test_columns_match_variables_but_for_case_and_spaces(write_experiment):
    templates = {"pets": [{"name": "t", "jinja": "{{ pet_name }} ||| {{ kind }}"}]}
    sheet = write_experiment(
        templates=templates, rows={"pets": [{"Pet Name ": "Rex", "KIND": "dog"}]}
    )
    example = next(promptmix.stream("pets_t", sheet))
    assert (example["inputs_pretokenized"], example["targets_pretokenized"]) == ("Rex", "dog")


@pytest.mark.parametrize(
    ("form", "name"),
    [
        ("text", "pets_kind"),
        ("text", "pets_kind_2shot"),
        ("score_eval", "pets_kind_2shot"),
        ("score_eval", "pets_kind_2shot_score_eval"),
    ],
)
def test_a_variant_is_excluded_by_its_own_name_or_its_tasks(write_experiment, form, name):
    rule = f'groups = ["train"]\nshots = 2\nform = "{form}"\nexclude = ["{name}"]'
    experiment = promptmix.load(write_experiment(toml=f"[mixtures.few]\n{rule}"))
    kept = [task.name for task in experiment.mixtures["few"].tasks]
    assert (kept, experiment.notices) == (["pets_say_2shot"] if form == "text" else [], ())


def test_each_row_draws_its_number_of_shots(write):
    splits = {"train": [{"text": f"t{n}", "label": n % 2} for n in range(400)]}
    drawn = inputs(write([3, 0, 1, 5], splits=splits), name="pets_kind_0_1_3_5shot")
    counts = Counter(len(parts) - 1 for parts in drawn.values())
    assert counts.keys() == {0, 1, 3, 5}
    assert min(counts.values()) > 70
    five = inputs(write(5, splits=splits))
    assert all(parts[:-1] == five[row][: len(parts) - 1] for row, parts in drawn.items())


FORMAT = 'shot_format = "Q: {{ input }}\\nA: {{target}} ### "'


def test_the_shot_format_writes_the_demonstrations_and_the_question(write, tiny_chat):
    (plain,) = inputs(write(2), "test").values()
    shown = "".join("Q: {}\nA: {} ### ".format(*shot.split("\n")) for shot in plain[:2])
    sheet = write(2, FORMAT)
    assert inputs(sheet, "test") == {0: [f"{shown}Q: new?\nA:"]}

    task = promptmix.load(sheet).with_model(tiny_chat, "completion").tasks["pets_kind_2shot"]
    (conversation,) = LazySplit(task, "test").conversations([0])
    assert conversation.plain_pair() == (f"{shown}Q: new?\nA:", " cat")
    options = {"model": tiny_chat, "prompt_format": "completion"}
    ids = next(promptmix.stream("few", sheet, "test", **options))["input_ids"]
    assert LazySplit(task, "test").format.tokenizer.decode(ids) == f"{shown}Q: new?\nA: cat"


@pytest.mark.parametrize(
    ("shots", "top", "message"),
    [
        ([1, -1], "", "shots must be a whole number, 0 or more, or a list"),
        (1, 'shot_format = "{input} {target}"', "shot_format must be plain text around"),
        (1, 'shot_format = "{{ target }} {{ input }}"', "shot_format must be"),
        (1, f'[mixtures.other]\ngroups = ["train"]\nshots = 1\n{FORMAT}', "two mixtures"),
    ],
)
def test_wrong_shot_settings_are_refused(write, shots, top, message):
    with pytest.raises(PromptmixError, match=message):
        promptmix.load(write(shots, top))
