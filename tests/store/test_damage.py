"""Damage under PROMPTMIX_HOME never reaches an example."""

import errno
import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import promptmix
from promptmix.examples import row_batches as batches
from promptmix.examples.lazy import LazySplit
from promptmix.sources import describe_source
from promptmix.sources.arrow.checked_file import block_sums, checked_file, keep_sums
from promptmix.sources.arrow.file import ArrowFile
from promptmix.sources.formats import batching
from promptmix.speech import manifest as speech_manifest
from promptmix.store.contents import Clips
from promptmix.store.stored_split import find_stored
from promptmix.system import downloads
from promptmix.system.checksums import seal, unseal
from promptmix.system.downloads import seal_folder
from promptmix.system.errors import PromptmixError, SourceError, StoreError

ROWS = [{"text": f"pet {number} " + "fur " * 60, "label": number % 2} for number in range(300)]
KIND = {"name": "kind", "jinja": "{{ text }}? ||| {{ label }}"}
RELEASED = Path(__file__).parents[1] / "promises/stored/0.2.0/home"


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(batches, "BYTES_AT_ONCE", 40_000)  # Shards of up to 128 rows.
    monkeypatch.setattr(batching, "BATCH_ROWS", 50)
    return tmp_path / "home"


@pytest.fixture
def sheet(write_experiment):
    return write_experiment(templates={"pets": [KIND]}, rows={"pets": ROWS})


@pytest.fixture
def make_read_only(own_home, monkeypatch):
    """Permissions do not bind root, so the calls that write are refused."""

    def refusing(function):
        def call(path, *arguments, **options):
            if Path(path).is_relative_to(own_home):
                raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))
            return function(path, *arguments, **options)

        return call

    def open_to_read(path, mode="r", *arguments, opening=Path.open, **options):
        return (opening if mode[0] == "r" else refusing(opening))(path, mode, *arguments, **options)

    def make():
        for name in ("mkdir", "unlink", "rename", "replace", "utime"):
            monkeypatch.setattr(os, name, refusing(getattr(os, name)))
        monkeypatch.setattr(Path, "open", open_to_read)
        monkeypatch.setattr(os, "access", lambda *_: False)

    return make


def damage(path, share=0.5):
    """One bit, as a failing disk flips it. The time is moved, since a tick may not have passed."""
    content = bytearray(whole := path.read_bytes())
    content[min(int(len(content) * share), len(content) - 1)] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(0, path.stat().st_mtime_ns - 10**9))
    return whole


def prepared(sheet, split="train"):
    outcome = promptmix.prepare(list(promptmix.load(sheet).tasks), sheet, split=split, workers=1)
    assert not outcome.failures + outcome.skipped
    return outcome.splits


def stored_split(sheet):
    return find_stored(LazySplit(prepared(sheet)[0].task, "train"))


def streamed(sheet, **options):
    return list(promptmix.stream("pets_kind", sheet, epochs=1, **options))


def faults():
    return [(Path(v.path).suffix, v.state) for v in promptmix.verify().files if v.state != "ok"]


@pytest.mark.parametrize("value", [{"checksum": None, "a": [1]}, {"value": 1}, {}, "a", [1], False])
def test_no_flipped_bit_of_a_sealed_value_goes_unnoticed(value):
    content = seal(value)
    assert unseal(content) == unseal(json.dumps(value).encode()) == value
    for bit in range(8 * len(content)):
        flipped = bytearray(content)
        flipped[bit // 8] ^= 1 << bit % 8
        with pytest.raises(ValueError, match=r"checksum differs|not JSON"):
            unseal(bytes(flipped))


def test_only_the_blocks_that_are_read_are_checked_and_only_once(tmp_path, monkeypatch):
    (path := tmp_path / "a.arrow").write_bytes(bytes(2**20))
    file = checked_file(path, 2**20, keep_sums(path, block_sums(path.read_bytes())))
    damage(path)
    sizes, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda *given: sizes.append(given[1]) or pread(*given))

    descriptor = file.open()
    assert file.read(descriptor, 2, 8191) == file.read(descriptor, 2, 8191) == b"\0\0"
    assert sizes == [2 * 8192, 2]
    with pytest.raises(ValueError, match="checksum differs"):
        file.read(descriptor, 1, 2**19 + 100)
    os.close(descriptor)


@pytest.mark.parametrize("indices", [range(300), range(0, 300, 9)])
def test_no_damage_to_a_copy_changes_a_row(sheet, own_home, indices):
    source = describe_source("pets", None, "pets", sheet.parent)
    rows = pickle.loads(pickle.dumps(source.open("train")))
    (path,) = own_home.glob("rows/*/copies/*.arrow")
    for share in np.linspace(0, 1, 23):
        whole = damage(path, share)
        assert rows.take(indices).to_pylist() == [ROWS[index] for index in indices]
        path.write_bytes(whole)


@pytest.mark.parametrize("indices", [np.arange(300), np.arange(0, 300, 2)])
def test_no_damage_to_a_shard_changes_an_example(sheet, indices):
    stored = stored_split(sheet)
    expected = stored.take(indices)
    for share in np.linspace(0, 1, 12):
        whole = damage(stored.paths[1], share)
        assert pickle.loads(pickle.dumps(stored)).take(indices) == expected
        stored.paths[1].write_bytes(whole)


@pytest.mark.parametrize(
    "pattern",
    [
        *("store/*/*/*.arrow", "store/*/*/*.sums", "store/*/*/manifest.json"),
        *("rows/*/copies/*.arrow", "rows/*/copies/*.json", "index/*/*"),
    ],
)
def test_each_damaged_file_is_named_and_made_again(sheet, own_home, caplog, pattern):
    expected = streamed(sheet)
    prepared(sheet)
    assert faults() == []
    whole = damage(path := max(own_home.glob(pattern)))
    # Block sums only save time, and the file that they describe is sound.
    assert faults() == [(path.suffix, "damaged")] * (path.suffix != ".sums")

    (item,) = prepared(sheet)
    assert streamed(sheet) == expected
    shutil.move(own_home / "store", own_home / "away")
    assert streamed(sheet) == expected
    shutil.move(own_home / "away", own_home / "store")

    assert item.reused == (not pattern.startswith("store") or path.suffix == ".sums")
    assert (path.read_bytes(), faults()) == (whole, [])
    assert [str(path) in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("harm", [damage, Path.unlink, lambda path: shutil.rmtree(path.parent)])
@pytest.mark.parametrize("read_only", [False, True])
def test_a_stream_goes_on_over_a_shard_that_is_lost(sheet, make_read_only, caplog, harm, read_only):
    path = stored_split(sheet).paths[1]
    expected, whole = streamed(sheet), path.read_bytes()
    stream = promptmix.stream("pets_kind", sheet, epochs=1)
    assert stream.length == 300
    harm(path)
    if read_only:
        make_read_only()

    assert list(stream) == expected
    assert f"{path}: this part of the store is gone or damaged" in caplog.text
    assert (path.exists() and path.read_bytes() == whole) != read_only


def test_a_read_only_store_with_damage_gives_the_right_examples(sheet, make_read_only):
    stored = stored_split(sheet)
    expected = stored.take(np.arange(300)).to_pylist()
    damage(stored.paths[1])
    make_read_only()

    with pytest.raises(StoreError, match=r"Cannot write in .*Read-only file system"):
        prepared(sheet)
    again = find_stored(stored.contents.lazy)
    assert again.take(np.arange(300)).to_pylist() == expected
    assert again.take(np.arange(0)).to_pylist() == []


def test_a_copy_that_cannot_be_replaced_is_no_row_to_skip(sheet, own_home, make_read_only):
    streamed(sheet)
    damage(next(own_home.glob("rows/*/copies/*.arrow")))
    make_read_only()

    with pytest.raises(StoreError, match=r"train\.jsonl, is gone or damaged .* cannot be replaced"):
        streamed(sheet, skip_failing_rows=True)


def test_a_damaged_copy_is_not_replaced_by_other_rows(sheet, own_home):
    rows = describe_source("pets", None, "pets", sheet.parent).open("train")
    damage(next(own_home.glob("rows/*/copies/*.arrow")))
    (sheet.parent / "pets/train.jsonl").write_text("\n".join(map(json.dumps, ROWS[::-1])))

    with pytest.raises(StoreError, match="the source has changed"):
        rows.read(0, 300)


def test_a_read_only_home_serves_sources_that_were_touched(
    write_speech, make_read_only, settled_files
):
    sheet = write_speech()
    for path in (*sheet.parent.glob("*.json*"), sheet.parent / "pets/train.jsonl"):
        with path.open("a") as file:
            file.write(" " * 2**20)  # Only a large file's hash is kept in the home.
    prepared(sheet)
    for path in (*sheet.parent.glob("*.*"), sheet.parent / "pets/train.jsonl"):
        os.utime(path, (1, 1))
    make_read_only()

    assert [item.reused for item in prepared(sheet)] == [True] * 6


@pytest.mark.parametrize("restored", [False, True])
@pytest.mark.parametrize("cut", [4, 5])
def test_a_source_that_is_rewritten_leaves_no_copy(tmp_path, monkeypatch, restored, cut):
    (path := tmp_path / "a.jsonl").write_text(whole := '{"a": 1}\n' * 8)
    source, write = describe_source("mine", None, "a.jsonl", tmp_path), ArrowFile.write

    def write_during_a_rewrite(*arguments):
        path.write_text(whole[: 9 * 4 + cut - 4])  # Whole lines, or half of one more.
        try:
            write(*arguments)
        finally:
            if restored:
                path.write_text(whole)
                os.utime(path, (1, 1))

    with monkeypatch.context() as patch:
        patch.setattr(ArrowFile, "write", write_during_a_rewrite)
        with pytest.raises(SourceError, match=r"a\.jsonl changed while it was being read"):
            source.open("train")
    path.write_text(whole)
    assert len(source.open("train")) == 8


def test_audio_that_is_rewritten_is_not_stored(write_speech, tmp_path, monkeypatch):
    sheet, load = write_speech(), speech_manifest.load_audio

    def load_during_a_rewrite(*arguments):
        shutil.copy(tmp_path / "2-1.0.wav", tmp_path / "1-1.0.wav")
        return load(*arguments)

    monkeypatch.setattr(speech_manifest, "load_audio", load_during_a_rewrite)
    outcome = promptmix.prepare("train", sheet, split="train", workers=1)
    assert "1-1.0.wav changed while it was being read" in outcome.failures[0].message


def test_damaged_audio_is_decoded_again(write_speech):
    audio = find_stored(LazySplit(prepared(sheet := write_speech())[-1].task, "train"), Clips)
    expected = audio.audio(1).copy()
    whole = damage(path := audio.paths[0])
    assert np.array_equal(audio.audio(1), expected)

    damage(path)
    reuse = {(item.task.dataset.label, item.reused) for item in prepared(sheet)}
    assert reuse == {("pets", True), ("tones", False)}
    assert path.read_bytes() == whole


def test_a_damaged_download_is_refused(own_home):
    whole, edited = (own_home / "templates/v1" / name for name in ("whole", "edited"))
    for folder in (whole, edited):
        (folder / "pets").mkdir(parents=True)
        (folder / "pets/templates.yaml").write_text("templates: []")
        seal_folder(folder, "**/*.yaml")
    damage(edited / "pets/templates.yaml")

    assert downloads.checked_folder(whole) == whole
    assert faults() == [(".yaml", "damaged")]
    with pytest.raises(PromptmixError, match=rf"templates\.yaml is damaged .* Delete {edited},"):
        downloads.checked_folder(edited)


def test_verifying_names_what_is_missing_or_left_over_without_sources(sheet, own_home):
    stored = stored_split(sheet)
    shutil.rmtree(sheet.parent / "pets")
    stored.paths[0].rename(stored.folder / "stray.arrow")
    next(own_home.glob("rows/*/copies/*.json")).unlink()

    assert [(v.name, v.state) for v in promptmix.verify().files if v.state != "ok"] == [
        ("pets_kind (train)", "missing"),
        ("pets_kind (train)", "left-over"),
        ("copy of rows", "left-over"),
    ]


def test_the_files_of_a_release_without_checksums_are_unverified_or_not_used(own_home):
    shutil.copytree(RELEASED, own_home)
    assert {verdict.state for verdict in promptmix.verify().files} == {"unverified", "left-over"}
