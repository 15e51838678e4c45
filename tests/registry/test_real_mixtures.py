"""seqio's own readers and cache script, on the real data."""

import json

import numpy as np
import pytest

import promptmix

SMALL = "super_glue_copa__why_C1_or_C2"
CACHED = f"rotten_tomatoes_Text_Expressed_Sentiment|{SMALL}"
TWO_WORKERS = ",--direct_num_workers=2,--direct_running_mode=multi_processing"


def as_sorted(dataset):
    examples = dataset.as_numpy_iterator()
    return sorted([(key, np.asarray(x[key]).tolist()) for key in sorted(x)] for x in examples)


def packed_batch(seqio, name, **options):
    dataset = seqio.get_dataset(
        name,
        {"inputs": 1024, "targets": 256},
        seqio.EncDecFeatureConverter(pack=True),
        shuffle=True,
        num_epochs=None,
        seed=0,
        **options,
    )
    return next(dataset.batch(4).as_numpy_iterator())


def assert_packed(batch):
    assert batch["encoder_input_tokens"].shape == (4, 1024)
    segments = batch["encoder_segment_ids"].max(axis=1)
    assert segments.sum() > 4
    assert ((batch["decoder_target_tokens"] == 1).sum(axis=1) == segments).all()


@pytest.mark.slow
def test_a_mixture_gives_packed_batches(seqio, real):
    promptmix.register(real("d4"))
    seqio.MixtureRegistry.add("few", [(name, 1) for name in CACHED.split("|")])
    assert_packed(packed_batch(seqio, "few"))


@pytest.mark.slow
def test_d4_train_gives_examples(seqio, shared, tmp_path, monkeypatch):
    for dataset in (shared / "data/datasets").iterdir():
        (tmp_path / dataset.name).symlink_to(dataset)
    (tmp_path / "multi_news").mkdir()
    row = {"document": "One story. ||||| Another story.", "summary": "- Two stories."}
    (tmp_path / "multi_news/train.jsonl").write_text(json.dumps(row))
    monkeypatch.setenv("PROMPTMIX_DATA", str(tmp_path))
    promptmix.register("d4")

    assert_packed(packed_batch(seqio, "d4_train"))
    summary = seqio.TaskRegistry.get("multi_news_summarize").get_dataset(None)
    assert b"|" not in next(summary.as_numpy_iterator())["inputs_pretokenized"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "workers"),
    [
        (SMALL, TWO_WORKERS),
        pytest.param(CACHED, "", marks=pytest.mark.long),
        pytest.param(CACHED, TWO_WORKERS, marks=pytest.mark.long),
    ],
)
def test_the_stock_script_caches_what_the_uncached_tasks_give(
    seqio, real, shared, stock_cache, names, workers
):
    promptmix.register(real("d4"))
    out = stock_cache(
        "promptmix.d4",
        f"--tasks=({names})(_score_eval)?",
        beam=workers,
        PROMPTMIX_DATA=str(shared / "data/datasets"),
    )
    seqio.set_global_cache_dirs([str(out)])

    assert len(list(out.glob("*/COMPLETED"))) == 2 * len(names.split("|"))
    for folder in out.glob("[!.]*/"):
        task = seqio.TaskRegistry.get(folder.name)
        for split in task.splits:
            cached, uncached = (
                as_sorted(task.get_dataset(None, split, use_cached, shuffle=False))
                for use_cached in (True, False)
            )
            assert cached == uncached
    seqio.MixtureRegistry.add("few", [(name, 1) for name in names.split("|")])
    assert_packed(packed_batch(seqio, "few", use_cached=True))
