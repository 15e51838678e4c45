import json
import pickle
import subprocess
import sys
from collections import Counter
from itertools import islice

import pyarrow.parquet as pq
import pytest

import promptmix


def take(stream, count):
    return [(example["task"], example["row"]) for example in islice(stream, count)]


def sample(name="sample_train", **options):
    return promptmix.stream(name, "sample", **options)


def test_the_order_for_a_seed_never_changes():
    assert take(sample(), 2) + take(sample(start=10**9), 1) == [
        ("reviews_write_review", 29),
        ("reviews_is_positive", 6),
        ("reviews_write_review", 18),
    ]
    assert take(sample(seed=1), 20) != take(sample(), 20)


def test_any_start_and_any_shards_give_the_same_sequence():
    whole = take(sample(), 9000)
    assert take(sample(start=4090), 20) == whole[4090:4110]
    for index in range(3):
        assert take(sample(shard=(index, 3)), 3000) == whole[index::3]
    assert take(sample(start=100, shard=(0, 3)), 2) == [whole[102], whole[105]]


def test_a_stream_goes_on_from_its_position_or_its_pickle():
    stream = sample(start=7, shard=(1, 2))
    take(stream, 5)
    resumed, copied = (
        sample(start=stream.position, shard=(1, 2)),
        pickle.loads(pickle.dumps(stream)),
    )
    assert take(resumed, 9) == take(copied, 9) == take(stream, 9)


def test_each_epoch_of_a_task_is_a_new_order_of_all_its_examples():
    rows = [row for task, row in take(sample(), 1000) if task == "reviews_is_positive"]
    first, second = rows[:32], rows[32:64]
    assert sorted(first) == sorted(second) == list(range(32))
    assert first != second


def test_a_glob_takes_twins_only_if_it_matches_nothing_else():
    def tasks(glob):
        return {task for task, _ in take(sample(glob), 500)}

    assert tasks("reviews_is_*") == {"reviews_is_positive"}
    assert tasks("reviews_is_*_eval") == {"reviews_is_positive_score_eval"}
    assert tasks("sample_*") == tasks("sample_train") | tasks("sample_eval")


def test_shares_follow_the_rates():
    counts = Counter(task for task, _ in take(sample(), 4096))
    assert counts["tickets_topic"] == pytest.approx(4096 * 36 / 240, abs=3)
    assert counts["notices_answer"] == pytest.approx(4096 * 24 / 240, abs=3)


@pytest.mark.parametrize("epochs", [1, 40])
def test_epochs_give_every_example_that_often(epochs):
    shards = [take(sample(epochs=epochs, shard=(index, 2)), None) for index in range(2)]
    counts = Counter(shards[0] + shards[1])
    assert (len(counts), set(counts.values())) == (240, {epochs})


@pytest.mark.parametrize("task", ["n_t", "n_t_score_eval"])
def test_examples_equal_the_export_across_shards_of_the_store(
    cli, write_experiment, tmp_path, task
):
    template = {
        "name": "t",
        "jinja": "{% if n % 5 %}{{ n }} ||| 0{% endif %}",
        "answer_choices": "{{ range(1 + n % 3) | join('|||') }}",
    }
    path = write_experiment(
        templates={"n": [template]}, rows={"n": [{"n": n} for n in range(4200)]}
    )
    cli("export", task, "-e", path, "--out", tmp_path / "out", "--workers", 1)
    examples = sorted(
        promptmix.stream(task, path, epochs=1), key=lambda x: (x["row"], x.get("idx"))
    )

    assert all(x.pop("row") == int(x["inputs_pretokenized"]) and x.pop("task") for x in examples)
    assert examples == pq.read_table(tmp_path / "out" / task / "train.parquet").to_pylist()


def test_a_task_without_the_split_is_left_out_aloud(write_experiment, caplog):
    row = {"text": "a", "label": 0}
    path = write_experiment(rows={"a": [row], "b": {"train": [row], "test": [row]}})
    assert {x["task"] for x in promptmix.stream("train", path, "test", epochs=1)} == {
        "b_kind",
        "b_say",
    }
    assert "leaves out 2 tasks that have no such split" in caplog.text


def test_a_broken_source_is_an_error(write_experiment):
    path = write_experiment("dataset,train_size,source\npets,5,gone.jsonl\n")
    with pytest.raises(promptmix.PromptmixError, match=r"gone\.jsonl"):
        promptmix.stream("train", path)


def test_text_alone_and_without_tensorflow():
    code = """import promptmix, sys
example = next(promptmix.stream("notices_answer", "sample", text_only=True))
print(*example, "tensorflow" in sys.modules)"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert printed == ["task", "row", "inputs_pretokenized", "targets_pretokenized", "False"]


def test_the_command_writes_the_first_examples(cli, tmp_path):
    for name in ("a.jsonl", "a.parquet"):
        cli("stream", "sample_train", "-e", "sample", "--examples", 50, "--out", tmp_path / name)
    expected = list(islice(sample(), 50))

    assert list(map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())) == expected
    table = pq.read_table(tmp_path / "a.parquet")
    assert table.to_pylist() == [{"answer_choices": None} | example for example in expected]


def test_pytorch_keeps_the_order_with_workers():
    from torch.utils.data import DataLoader

    dataset = promptmix.torch_dataset(sample(start=5))
    loader = DataLoader(dataset, batch_size=4, num_workers=2, collate_fn=list)
    assert [x for batch in islice(loader, 5) for x in batch] == list(islice(sample(start=5), 20))


@pytest.mark.parametrize("text_only", [False, True])
def test_tensorflow_keeps_the_order(text_only):
    dataset = promptmix.tf_dataset(sample(epochs=1, text_only=text_only))
    examples = list(dataset.as_numpy_iterator())
    assert [(x["task"].decode(), x["row"]) for x in examples] == take(sample(epochs=1), None)
    assert ("inputs" in examples[0]) != text_only


@pytest.mark.parametrize(
    ("option", "number", "status"),
    [("--start", 10**18, 0), ("--start", 2**63, 2), ("--epochs", 2**63, 2)],
)
def test_positions_past_64_bits_are_wrong_usage(cli, tmp_path, option, number, status):
    arguments = ("-e", "sample", "--examples", 1, "--out", tmp_path / "a.jsonl", option, number)
    assert cli("stream", "sample_train", *arguments).status == status


def test_a_position_past_64_bits_is_refused():
    with pytest.raises(ValueError, match=r"a stream ends before 2\*\*63"):
        next(promptmix.stream("sample_train", "sample", start=2**63))


def test_a_row_of_the_sheet_without_templates_is_told(write_experiment, caplog):
    sheet = write_experiment(
        "dataset,groups,source\nd,train,d\nbare,train,d\n",
        templates={"d": [{"name": "t", "jinja": "{{ text }} ||| yes"}]},
        rows={"d": [{"text": "pet"}]},
    )
    assert len(list(promptmix.stream("train", sheet, epochs=1))) == 1
    notice, message = caplog.messages
    assert "mine.csv:3: bare has no templates" in notice
    assert "no templates: bare. `promptmix plan train -e " in message
