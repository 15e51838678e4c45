import numpy as np
import pytest

import promptmix

NUMBERS = [{"n": n} for n in range(3000)]
# Drops every third row.
COUNT = {
    "name": "count",
    "jinja": "{% if n % 3 %}{{ n }} ||| {{ answer_choices[n % 2] }}{% endif %}",
    "answer_choices": "even ||| odd",
}
KEPT = [n for n in range(3000) if n % 3]


@pytest.fixture
def counting(seqio, write_experiment):
    promptmix.register(write_experiment(templates={"n": [COUNT]}, rows={"n": NUMBERS}))
    return seqio.TaskRegistry.get("n_count")


def numbers(dataset):
    batches = dataset.map(lambda x: x["inputs_pretokenized"]).batch(10_000)
    return [int(text) for batch in batches.as_numpy_iterator() for text in batch]


def plain(dataset, keys):
    return [[np.asarray(x[key]).tolist() for key in keys] for x in dataset.as_numpy_iterator()]


def test_the_source_shuffles_the_whole_split_by_seed_and_epoch(counting):
    dataset = counting.source.get_dataset("train", shuffle=True, seed=1)
    first, second = numbers(dataset), numbers(dataset)

    assert sorted(first) == sorted(second) == KEPT
    assert first != second
    assert max(first[:20]) - min(first[:20]) > 2000
    assert numbers(counting.source.get_dataset("train", shuffle=True, seed=1)) == first
    assert numbers(counting.source.get_dataset("train", shuffle=True, seed=2)) not in (
        first,
        second,
    )


def test_each_epoch_has_another_order_in_a_graph_too(counting):
    import tensorflow as tf

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        dataset = counting.get_dataset(seed=1, num_epochs=2).map(lambda x: x["inputs_pretokenized"])
        iterator = tf.compat.v1.data.make_initializable_iterator(dataset.batch(len(KEPT)))
        session.run(iterator.initializer)
        first, second = (list(map(int, session.run(iterator.get_next()))) for _ in range(2))

    assert sorted(first) == sorted(second) == KEPT
    assert first != second


def test_shards_make_up_the_split_even_under_different_seeds(seqio, counting):
    def read(shuffle):
        shards = [
            counting.source.get_dataset("train", shuffle, seed=i, shard_info=seqio.ShardInfo(i, 3))
            for i in range(3)
        ]
        return [number for shard in shards for number in numbers(shard)]

    assert read(shuffle=False) == KEPT
    assert sorted(read(shuffle=True)) == KEPT
    assert len(counting.source.list_shards("train")) == 2


def test_a_twin_numbers_its_examples_alike_in_any_shard_and_order(seqio, counting):
    twin = seqio.TaskRegistry.get("n_count_score_eval")
    shard = twin.get_dataset(None, shuffle=True, seed=3, shard_info=seqio.ShardInfo(9, 10))
    found = plain(shard, ["idx", "inputs_pretokenized"])
    assert len(found) == 400
    assert all(KEPT[example] == int(text) for (example, _), text in found)


def test_a_trimmed_target_keeps_its_eos(seqio, write_experiment):
    promptmix.register(write_experiment(rows={"pets": [{"text": "a b c d e f g h", "label": 0}]}))
    task = seqio.TaskRegistry.get("pets_say")

    def read(lengths):
        return plain(task.get_dataset(lengths), ["inputs", "targets"])[0]

    inputs, targets = read(None)
    assert 1 not in inputs
    assert read({"inputs": 2, "targets": 4}) == [[inputs[0], inputs[-1]], [*targets[:3], 1]]
    assert read({"inputs": 99, "targets": 99}) == [inputs, targets]


def test_seqios_arguments_are_taken_by_position(seqio, counting):
    # No cache or shuffle, a shard, two epochs, no trimming and nothing kept in memory.
    options = False, False, None, 0, seqio.ShardInfo(0, 1000), 2, False, False
    dataset = counting.get_dataset({"inputs": 1, "targets": 1}, "train", *options)

    found = plain(dataset, ["inputs_pretokenized", "targets"])
    assert [int(text) for text, _ in found] == [1, 2, 1, 2]
    assert all(len(targets) > 1 for _, targets in found)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("name", ["pets_kind", "pets_kind_score_eval"])
def test_a_shard_without_rows_is_empty_and_says_so(seqio, write_experiment, caplog, name, shuffle):
    promptmix.register(write_experiment())
    shard = seqio.ShardInfo(0, 20)

    assert not list(seqio.TaskRegistry.get(name).get_dataset(shuffle=shuffle, shard_info=shard))
    assert "no example in the split 'train' for shard 0 of 20" in caplog.text


@pytest.mark.parametrize(
    "name", ["super_glue_cb_GPT_3_style", "super_glue_copa__why_C1_or_C2", "super_glue_copa_choose"]
)
def test_a_twin_equals_t5s_rank_classification(seqio, real, name):
    import tensorflow as tf
    from t5.data.preprocessors import rank_classification

    promptmix.register(real("t0"))
    task, twin = (seqio.TaskRegistry.get(name + end) for end in ("", "_score_eval"))
    expected = rank_classification(
        task.get_dataset(None, "validation", shuffle=False),
        inputs_fn=lambda x: tf.fill(tf.shape(x["answer_choices"]), x["inputs_pretokenized"]),
        targets_fn=lambda x: x["answer_choices"],
        is_correct_fn=lambda x: x["answer_choices"] == x["targets_pretokenized"],
        weight_fn=lambda x: 1.0,
    )
    expected = seqio.preprocessors.tokenize_and_append_eos(expected, task.output_features)
    actual = twin.get_dataset(None, "validation", shuffle=False)

    keys = list(expected.element_spec)
    assert plain(actual, keys) == plain(expected, keys)
    assert all(actual.element_spec[key].dtype == expected.element_spec[key].dtype for key in keys)


def test_seqios_evaluator_finds_the_lengths_by_itself(seqio, write_experiment):
    promptmix.register(write_experiment(rows={"pets": [{"text": "cat", "label": 0}]}))
    (example,) = seqio.get_mixture_or_task("pets_say").get_dataset(shuffle=False)

    evaluator = seqio.Evaluator("pets_say", seqio.EncDecFeatureConverter(pack=False), "train")

    assert evaluator.model_feature_shapes["encoder_input_tokens"] == example["inputs"].shape


@pytest.mark.parametrize("use_cached", [False, True])
@pytest.mark.parametrize(("shift", "add_eos"), [(0, False), (0, True), (7, False), (7, True)])
def test_a_task_tokenises_with_the_features_that_replace_its_own(
    seqio, write_experiment, sample_vocabulary, cli, tmp_path, shift, add_eos, use_cached
):
    rows = [{"a": "the cat " * n, "b": "a dog " * n} for n in range(1, 9)]
    templates = {"d": [{"name": "t", "jinja": "{{ a }} ||| {{ b }}"}]}
    sheet = write_experiment(rows={"d": rows}, templates=templates, toml='cut = "end"')
    promptmix.register(sheet)
    if use_cached:
        cli("cache", "d_t", "-e", sheet, "--out", tmp_path / "cache", "--workers", 1)
        seqio.add_global_cache_dirs([str(tmp_path / "cache")])
    vocabulary = promptmix.ShiftedVocabulary(sample_vocabulary, shift)
    features = dict.fromkeys(("inputs", "targets"), seqio.Feature(vocabulary, add_eos=add_eos))
    task = seqio.TaskRegistry.get("d_t").replace(output_features=features)

    dataset = task.get_dataset(dict.fromkeys(features, 9), use_cached=use_cached, shuffle=False)
    examples = list(dataset.as_numpy_iterator())
    assert len(examples) == len(rows)
    for example, side in ((example, side) for example in examples for side in features):
        ids = vocabulary.encode(example[f"{side}_pretokenized"].decode())
        assert example[side].tolist() == ids[: 9 - add_eos] + [1] * add_eos


def test_a_mixture_of_the_users_own_saves_its_iterator(seqio, write_experiment, tmp_path):
    import tensorflow as tf

    promptmix.register(write_experiment(templates={"n": [COUNT]}, rows={"n": NUMBERS}))
    seqio.TaskRegistry.add_provider("copy", seqio.TaskRegistry.get("n_count").replace(name="copy"))
    mine = seqio.MixtureRegistry.add("mine", [("train", 2), ("copy", 1)])

    def open_at_the_start():
        dataset = mine.get_dataset({"inputs": 8, "targets": 4}, seed=1, num_epochs=None)
        batches = iter(dataset.padded_batch(700))
        return batches, tf.train.Checkpoint(batches=batches)

    (first, saved), (second, restored) = open_at_the_start(), open_at_the_start()
    next(first)
    restored.read(saved.write(tmp_path / "position")).assert_consumed()
    assert next(first)["inputs"].numpy().tolist() == next(second)["inputs"].numpy().tolist()
