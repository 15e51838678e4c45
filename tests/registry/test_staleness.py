import os
import shlex
import shutil

import pytest

import promptmix
from promptmix.system.errors import PromptmixError

SAY = {"name": "say", "jinja": "Say it ||| {{ text }}"}
ROWS = {"pets": [{"text": "cat"}, {"text": "dog"}]}


@pytest.fixture
def write(write_experiment):
    return lambda **changed: write_experiment(
        **{"templates": {"pets": [SAY]}, "rows": ROWS} | changed
    )


@pytest.fixture
def out(seqio, write, cli, tmp_path):
    assert cli("cache", "train", "-e", write(), "--out", tmp_path / "cache").status == 0
    seqio.set_global_cache_dirs([str(tmp_path / "cache")])
    return tmp_path / "cache"


@pytest.fixture
def read(seqio):
    def read(name="pets_say", split="train"):
        provider = seqio.get_mixture_or_task(name)
        dataset = provider.get_dataset(None, split=split, use_cached=True, num_epochs=1)
        return len(list(dataset))

    return read


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("template", {"templates": {"pets": [SAY | {"jinja": "Say ||| {{ text }}"}]}}),
        ("data", {"rows": {"pets": [{"text": "cat"}, {"text": "cow"}]}}),
        ("seed", {"toml": "seed = 7"}),
        ("settings", {"toml": "field_limit = 999"}),
    ],
)
def test_a_change_is_named_until_the_cache_is_rebuilt(write, out, read, cli, part, change):
    sheet = write(**change)
    promptmix.register(sheet)

    for name in ("pets_say", "train"):
        with pytest.raises(PromptmixError, match=f"stale, as the {part} changed") as error:
            read(name)
    cli(*shlex.split(str(error.value).partition("Rebuild it: promptmix")[2]))
    assert read("train") == 2


def test_the_advice_names_the_experiment_that_extends_another(write, out, read, cli, tmp_path):
    (tmp_path / "more.toml").write_text(f"extends = '{write()}'\nseed = 7")
    promptmix.register(tmp_path / "more.toml")

    with pytest.raises(PromptmixError, match="the seed changed") as error:
        read()
    cli(*shlex.split(str(error.value).partition("Rebuild it: promptmix")[2]))
    assert read() == 2


def test_another_vocabulary_is_stale(write, out, read, sample_vocabulary):
    promptmix.register(write(), promptmix.ShiftedVocabulary(str(sample_vocabulary)))

    with pytest.raises(PromptmixError, match="the vocabulary changed"):
        read()


def test_a_cache_is_read_without_its_source(write, out, read, tmp_path):
    promptmix.register(write(sheet="dataset,train_size,source\npets,2,pets\n"))
    shutil.rmtree(tmp_path / "pets")

    assert [read("pets_say"), read("train")] == [2, 2]


def test_a_cache_gives_the_sizes_that_rates_need(seqio, write, cli, tmp_path):
    rows = {"train": [*ROWS["pets"], {"text": "elk"}], "test": ROWS["pets"][:1]}
    sheet = write(rows={"pets": rows}, toml="[datasets.pets]\nwhere = \"text != 'elk'\"")
    for split in ("train", "test"):
        cli("cache", "train", "-e", sheet, "--split", split, "--out", tmp_path / split)
    shutil.rmtree(tmp_path / "pets")

    def rates(prefix, cache):
        (tmp_path / cache / "pets_say").rename(tmp_path / cache / f"{prefix}pets_say")
        seqio.set_global_cache_dirs([str(tmp_path / cache)])
        promptmix.register(sheet, prefix=prefix)
        mixture = seqio.get_mixture_or_task(f"{prefix}train")
        assert mixture.tasks[0].splits == ("train", "test")
        return {task.name: mixture.get_rate(task) for task in mixture.tasks}

    assert rates("a_", "train") == {"a_pets_say": 2}
    with pytest.raises(PromptmixError, match="no such file"):
        rates("b_", "test")


def test_rows_on_the_hub_are_known_by_id_and_revision(
    seqio, write, cli, read, tmp_path, monkeypatch
):
    def on_the_hub(revision):
        return write(
            sheet="dataset,groups\npets,train\n", toml=f'[datasets.pets]\nrevision = "{revision}"'
        )

    with monkeypatch.context() as patch:
        patch.setenv("PROMPTMIX_DATA", str(tmp_path))
        assert cli("cache", "pets_say", "-e", on_the_hub("v1"), "--out", tmp_path / "c").status == 0
    monkeypatch.setattr("socket.getaddrinfo", lambda *_, **__: pytest.fail("online"))
    seqio.set_global_cache_dirs([str(tmp_path / "c")])
    promptmix.register(on_the_hub("v1"))
    assert read() == 2

    seqio.TaskRegistry.reset()
    seqio.MixtureRegistry.reset()
    promptmix.register(on_the_hub("v2"))
    with pytest.raises(PromptmixError, match="the data changed"):
        read()


@pytest.mark.parametrize(
    ("file", "cause"), [("train.tfrecord*", "cut short"), ("promptmix.json", "damaged")]
)
def test_a_truncated_file_is_refused(write, out, read, file, cause):
    promptmix.register(write())
    os.truncate(next(out.glob(f"*/{file}")), 0)

    with pytest.raises(PromptmixError, match=cause):
        read()


def test_a_prefix_is_in_the_folder_and_in_the_advice(write, out, read, cli):
    cli("cache", "pets_say", "-e", write(), "--out", out, "--prefix", "my_")
    promptmix.register(write(), prefix="my_")

    assert read("my_pets_say") == 2
    with pytest.raises(PromptmixError, match=r"no split 'test', only train.* --prefix my_ "):
        read("my_pets_say", "test")


def test_a_cache_without_a_record_is_read_with_one_warning(write, out, read, caplog):
    promptmix.register(write())
    (out / "pets_say/promptmix.json").unlink()

    assert [read(), read()] == [2, 2]
    assert caplog.text.count("cannot be checked") == 1
