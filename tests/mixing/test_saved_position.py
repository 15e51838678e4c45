import json
from itertools import islice

import numpy as np
import pytest

import promptmix

SIZES = {"batch_size": 4, "lengths": {"inputs": 32, "targets": 16}}


def take(stream, count=None):
    return [(example["task"], example["row"]) for example in islice(stream, count)]


@pytest.mark.parametrize("start", [0, 7])
def test_all_shards_have_one_position_from_which_nothing_is_skipped(write_experiment, start):
    sheet = write_experiment()
    shards = [promptmix.stream("train", sheet, start=start, shard=(n, 3)) for n in range(3)]
    seen = [example for shard in shards for example in take(shard, 2)]
    assert [shard.position for shard in shards] == [start + 6] * 3
    for index in range(2):
        seen += take(
            promptmix.stream("train", sheet, start=shards[2].position, shard=(index, 2)), 3
        )
    assert sorted(seen) == sorted(take(promptmix.stream("train", sheet, start=start), 12))


def test_shards_that_have_ended_are_all_at_the_end(write_experiment):
    shards = [
        promptmix.stream("train", write_experiment(), shard=(n, 3), epochs=1) for n in range(3)
    ]
    assert [len(take(shard)) for shard in shards] == [7, 7, 6]
    assert [shard.position for shard in shards] == [20, 20, 20]


def test_any_shard_goes_on_from_a_saved_state(write_experiment):
    sheet = write_experiment()
    first, second = (promptmix.stream("train", sheet, shard=(n, 2)) for n in range(2))
    take(first, 4), take(second, 4)
    assert first.state_dict() == second.state_dict()
    resumed = promptmix.stream("train", sheet, shard=(1, 2))
    take(resumed, 1)
    resumed.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert resumed.position == 8
    assert take(resumed, 9) == take(second, 9)


def test_batches_go_on_from_a_saved_state(write_experiment):
    first, resumed = (promptmix.batches("train", write_experiment(), **SIZES) for _ in range(2))
    next(first), next(first)
    resumed.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert resumed.step == 2
    np.testing.assert_equal(next(resumed), next(first))


@pytest.mark.parametrize("open_stream", [promptmix.stream, promptmix.batches])
def test_a_change_is_refused_by_name(write_experiment, tmp_path, open_stream):
    sizes = SIZES if open_stream is promptmix.batches else {}
    sheet = write_experiment()
    state = open_stream("train", sheet, **sizes).state_dict()

    def refusal(**options):
        with pytest.raises(promptmix.PromptmixError) as error:
            open_stream("train", sheet, **sizes | options).load_state_dict(state)
        return str(error.value)

    assert "seed was 0 and is now 1" in refusal(seed=1)
    if sizes:
        assert "batch_size was 4 and is now 8" in refusal(batch_size=8)
    templates = tmp_path / "templates/pets/templates.yaml"
    templates.write_text(templates.read_text().replace("Say it", "Say"))
    assert "the template of pets_say changed" in refusal()
    write_experiment(rows={"pets": [{"text": "cat", "label": 0}]})
    assert "the data of pets_kind, pets_say changed" in refusal()


def test_a_state_of_another_kind_is_refused(write_experiment):
    sheet = write_experiment()
    stream = promptmix.stream("train", sheet)
    for state, message in [
        (promptmix.batches("train", sheet, **SIZES).state_dict(), "other kind"),
        (stream.state_dict() | {"format": 99}, "newer"),
        ({"position": 3}, "not a stream's state"),
    ]:
        with pytest.raises(promptmix.PromptmixError, match=message):
            stream.load_state_dict(state)


def test_a_stream_that_a_dataset_reads_is_told_how_far_it_is(write_experiment, caplog):
    stream = promptmix.stream("train", write_experiment(), start=np.int64(3), shard=(0, 2))
    promptmix.torch_dataset(stream)[4]
    assert json.loads(json.dumps(stream.state_dict(consumed=5)))["position"] == 13
    assert not caplog.text
    assert stream.state_dict()["position"] == 3
    assert "consumed=n" in caplog.text
