from collections import Counter

import numpy as np
import pytest

import promptmix

ROWS = {"n": [{"n": n} for n in range(90)]}
# Drops every third row.
COUNT = {
    "name": "count",
    "jinja": "{% if n % 3 %}{{ n }} ||| {{ answer_choices[n % 2] }}{% endif %}",
    "answer_choices": "even ||| odd",
}
SAY = {"name": "say", "jinja": "say a b c {{ n }} ||| d e f g {{ n }}"}
TEXT = ["inputs_pretokenized"]
MIXTURES = """
[mixtures.train]
groups = ["train"]
[mixtures.choices]
groups = ["train"]
exclude = ["n_say"]
[mixtures.twins]
groups = ["train"]
form = "score_eval"
[mixtures.uneven]
groups = ["train"]
weights = { "n_count" = 3, "n_say" = 1 }
[mixtures.muted]
groups = ["train"]
weights = { "n_count" = 1, "n_say" = 0 }
"""


@pytest.fixture
def sheet(write_experiment):
    return write_experiment(templates={"n": [COUNT, SAY]}, rows=ROWS, toml=MIXTURES)


@pytest.fixture
def read(seqio, sheet):
    promptmix.register(sheet, prefix="my_")
    return lambda name, *args, **options: seqio.get_mixture_or_task(f"my_{name}").get_dataset(
        *args, **options
    )


def plain(dataset, count=-1):
    return [
        repr({name: np.asarray(value).tolist() for name, value in sorted(example.items())})
        for example in dataset.take(count).as_numpy_iterator()
    ]


def texts(dataset, count):
    return next(dataset.map(lambda x: x[TEXT[0]]).batch(count).as_numpy_iterator()).tolist()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("train", {"sequence_length": {"inputs": 2, "targets": 3}, "copy_pretokenized": True}),
        ("train", {"sequence_length": {"targets": 1}, "passthrough_features": ["row", "none"]}),
        ("train", {"sequence_length": {"inputs": 2}, "trim_output_features": False}),
        ("train", {"compute_stats_empirically": True, "log_mixing_proportions": False}),
        ("muted", {"passthrough_features": ["answer_choices"]}),
        ("twins", {"passthrough_features": ["idx", "is_correct", "is_labelled", "weight"]}),
    ],
)
def test_it_gives_what_a_pipeline_for_each_task_gives(read, name, options):
    ours, theirs = read(name, seed=0, **options), read(name, shuffle=False, **options)

    assert ours.element_spec == theirs.element_spec
    assert set(plain(ours, 400)) == set(plain(theirs, 400))


def test_no_task_gets_a_pipeline(read, seqio, monkeypatch):
    monkeypatch.delattr(type(seqio.TaskRegistry.get("my_n_say").source), "get_dataset")
    assert len(plain(read("train"), 5)) == 5


def test_rates_and_epochs_hold_across_blocks(read):
    counts = Counter(texts(read("uneven", passthrough_features=TEXT), 8192))
    said = [count for text, count in counts.items() if text.startswith(b"say")]

    assert sum(said) == 2048
    assert (len(said), min(said), max(said)) == (90, 22, 23)


@pytest.mark.parametrize("largest", [1, 16, 5000, 2**15])
def test_blocks_follow_one_another(largest):
    from promptmix.registry.reading import table_positions

    blocks = [table_positions(number, largest) for number in range(8)]
    assert [block.start for block in blocks] == [0, *(block.stop for block in blocks[:-1])]
    assert len(blocks[-1]) == max(map(len, blocks)) == largest


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(("name", "task"), [("choices", "count"), ("twins", "count_score_eval")])
def test_each_host_has_its_own_run_of_rows_whatever_its_seed(
    read, seqio, cli, sheet, tmp_path, monkeypatch, name, task, stored
):
    monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path / "home"))
    if stored:
        assert cli("prepare", "choices", "-e", sheet, "--workers", 1).status == 0
    task = seqio.TaskRegistry.get(f"my_n_{task}")
    for host in range(4):
        shard = seqio.ShardInfo(host, 4)
        own = task.get_dataset(shuffle=False, shard_info=shard)
        ours = read(name, seed=host, shard_info=shard, passthrough_features=list(own.element_spec))

        expected = plain(own)
        assert sorted(plain(ours, len(expected))) == sorted(expected)


def test_a_shard_without_any_example_ends(read, seqio, caplog):
    dataset = read("train", shard_info=seqio.ShardInfo(0, 100))

    assert plain(dataset) == []
    assert dataset.element_spec == read("train").element_spec
    assert "my_n_say has no example in the split 'train' for shard 0 of 100" in caplog.text


def test_a_seed_decides_the_order_of_each_iterator(read):
    def twice(seed):
        dataset = read("train", seed=seed)
        return plain(dataset, 20), plain(dataset, 20)

    first, second = twice(1)
    assert first != second
    assert twice(1) == (first, second)
    assert twice(2)[0] not in (first, second)
    assert twice(None) != twice(None)


def test_iterators_do_not_disturb_one_another(read):
    dataset = read("train", seed=1, passthrough_features=TEXT).map(lambda x: x[TEXT[0]]).batch(1500)
    apart = [list(dataset.take(3).as_numpy_iterator()) for _ in range(2)]
    dataset = read("train", seed=1, passthrough_features=TEXT).map(lambda x: x[TEXT[0]]).batch(1500)
    pairs = zip(range(3), dataset.as_numpy_iterator(), dataset.as_numpy_iterator(), strict=False)

    np.testing.assert_array_equal(np.swapaxes([pair[1:] for pair in pairs], 0, 1), apart)


@pytest.mark.parametrize("seed", [0, None])
def test_a_saved_iterator_goes_on_where_it_was(read, seqio, tmp_path, seed):
    import tensorflow as tf

    def iterator():
        converter, lengths = seqio.EncDecFeatureConverter(), {"inputs": 24, "targets": 24}
        return iter(converter(read("train", lengths, seed=seed), lengths).batch(300))

    def following(batches):
        return [next(batches)["encoder_input_tokens"].numpy() for _ in range(2)]

    first, second = iterator(), iterator()
    following(first)
    path = tf.train.Checkpoint(data=first).write(str(tmp_path / "saved"))
    tf.train.Checkpoint(data=second).read(path).assert_consumed()

    np.testing.assert_array_equal(following(second), following(first))


def test_it_runs_in_a_graph_as_t5_needs(read):
    import tensorflow as tf

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        iterator = tf.compat.v1.data.make_initializable_iterator(read("train", {"targets": 1}))
        session.run(iterator.initializer)
        assert session.run(iterator.get_next())["targets"].tolist() == [1]


def test_a_feature_that_only_some_tasks_have_is_refused(read):
    with pytest.raises(TypeError, match="my_n_count has 'answer_choices' and my_n_say does not"):
        read("train", passthrough_features=["answer_choices"])


def test_a_task_without_the_split_is_left_out(seqio, write_experiment):
    rows = {"n": {"train": [{"n": 1}], "test": [{"n": 2}]}, "m": [{"n": 3}]}
    promptmix.register(write_experiment(templates={"n": [SAY], "m": [SAY]}, rows=rows))
    mixture = seqio.get_mixture_or_task("train")

    assert set(texts(mixture.get_dataset(None, "test", passthrough_features=TEXT), 9)) == {
        b"say a b c 2"
    }
    with pytest.raises(ValueError, match="No datasets have a 'dev' split"):
        mixture.get_dataset(split="dev")


def test_a_failing_template_is_named_with_its_row(seqio, write_experiment):
    import tensorflow as tf

    def failing_at(row):
        template = {"name": "divide", "jinja": f"a {{{{ (1 // (n - {row})) }}}} ||| b"}
        sheet = write_experiment(templates={"n": [template, SAY]}, rows=ROWS)
        promptmix.register(sheet, prefix=f"at{row}_")
        return seqio.get_mixture_or_task(f"at{row}_train")

    with pytest.raises(promptmix.PromptmixError, match=r"'divide'.* row 0"):
        failing_at(0).get_dataset()
    with pytest.raises((promptmix.PromptmixError, tf.errors.OpError), match="row 47") as caught:
        plain(failing_at(47).get_dataset(), 1)
    assert "skip_failing_rows" not in str(caught.value)


@pytest.mark.parametrize("in_place", [False, True])
def test_a_changed_task_keeps_its_change(seqio, sheet, in_place):
    def shorten(dataset):
        return dataset.map(lambda x: {**x, "inputs": x["inputs"][:0]})

    promptmix.register(sheet)
    task = seqio.TaskRegistry.get("n_count")
    if in_place:
        task.preprocessors = (*task.preprocessors, shorten)
    else:
        seqio.TaskRegistry.remove("n_count")
        changed = task.replace(preprocessors=[*task.preprocessors, shorten])
        seqio.TaskRegistry.add_provider("n_count", changed)
        seqio.MixtureRegistry.remove("choices")
        promptmix.register(sheet)

    examples = seqio.get_mixture_or_task("choices").get_dataset().take(5)
    assert [len(example["inputs"]) for example in examples] == [0] * 5


def test_a_users_mixture_takes_our_mixtures_and_tasks(read, seqio):
    mixture = seqio.Mixture("mine", [("my_choices", 1), ("my_n_say", 1)])
    found = texts(mixture.get_dataset(seed=0, passthrough_features=TEXT), 400)

    assert 150 < sum(text.startswith(b"say") for text in found) < 250


def test_speech_has_the_same_clips_and_cut(seqio, write_speech):
    promptmix.register(write_speech((0.3, 0.4), speeds=(1.0, 0.9)))
    mixture, lengths = seqio.get_mixture_or_task("train"), {"inputs": 101, "targets": 3}
    ours, theirs = (mixture.get_dataset(lengths, shuffle=x, seed=0) for x in (True, False))

    assert ours.element_spec == theirs.element_spec
    assert set(plain(ours, 100)) == set(plain(theirs, 100))
    assert {len(x["audio"]) for x in ours.take(100)} == {0, 4800, 6400}
    with pytest.raises(ValueError, match="a clip takes 100 ids"):
        mixture.get_dataset({"inputs": 99})


@pytest.mark.parametrize("lists", [[], [[]], [[], [1, 2], [], [3], [], []], [[1], [2]]])
def test_empty_lists_and_tables_cross_into_tensorflow(lists):
    import pyarrow as pa

    from promptmix.registry.tensors import table_rows

    table = pa.table({"ids": pa.array(lists, pa.list_(pa.int32()))})
    rows = table_rows(lambda: table, [], table.schema).as_numpy_iterator()
    assert [row["ids"].tolist() for row in rows] == lists
