import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from promptmix.speech.ctc import CtcBatches, bucket_by_duration, collate
from promptmix.speech.manifest import read_manifests
from promptmix.speech.options import Perturbations


def test_a_batch_is_as_wide_as_its_longest_and_has_integer_ids():
    batch = collate([np.ones(2), np.ones(3)], [[1, 2], []])

    assert [array.tolist() for array in batch] == [
        [[1, 1, 0], [1, 1, 1]],
        [2, 3],
        [[1, 2], [0, 0]],
        [2, 0],
    ]
    assert [array.dtype for array in batch] == [np.float32, np.int32, np.int32, np.int32]


def test_long_clips_and_transcripts_fit():
    batch = collate([np.ones(700_000)], [[1] * 800])

    assert (batch.audio.shape, batch.labels.shape) == ((1, 700_000), (1, 800))


@given(st.lists(st.floats(0, 30)), st.integers(1, 5), st.integers(1, 5), st.integers(0, 9))
def test_bucketing_gives_every_clip_once(durations, size, buckets, key):
    batches = bucket_by_duration(durations, size, buckets, key)

    assert sorted(row for batch in batches for row in batch) == list(range(len(durations)))
    assert sum(len(batch) != size for batch in batches) <= 1


def test_a_batch_stays_in_its_band_and_changes_with_the_key():
    first, second = (bucket_by_duration(range(40), 5, 4, key) for key in (0, 1))

    assert all(len({row // 10 for row in batch}) == 1 for batch in first)
    assert set(map(frozenset, first)) != set(map(frozenset, second))


def test_only_training_is_perturbed_and_by_seed_row_and_epoch(write_manifest, write_audio, tone):
    for number in range(3):
        write_audio(f"{number}.wav", tone(), subtype="FLOAT")
    manifest = read_manifests([write_manifest(1, 1, 1)])
    gain = Perturbations.from_mapping({"gain": {"p": 1}})

    def peaks(size=2, **training):
        batches = CtcBatches(manifest, size, perturbations=gain, **training)
        return {
            row: clip.max()
            for rows, batch in zip(batches.rows, batches, strict=True)
            for row, clip in zip(rows, batch.audio, strict=True)
        }

    assert peaks() == {0: 0.5, 1: 0.5, 2: 0.5}
    assert peaks(seed=0) == peaks(size=1, seed=0)
    assert (
        len({*peaks(seed=0).values(), *peaks(seed=1).values(), *peaks(seed=0, epoch=1).values()})
        == 9
    )
    assert CtcBatches(manifest, 2)[1].labels.tolist() == [[8, 9]]
