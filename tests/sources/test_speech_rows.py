import json
import shutil
from itertools import islice

import numpy as np
import pytest
import soundfile

import promptmix
from promptmix.sources import describe_source
from promptmix.system.errors import ExperimentError, SourceError


def tones(sheet):
    return promptmix.load(sheet).tasks["tones_write"].dataset.source


def test_rows_offer_the_transcript_the_other_fields_and_the_clip(write_speech, tmp_path):
    rows = tones(write_speech(speeds=(0.8, 1.0))).open("train")

    assert rows.read(1, 2).to_pylist() == [
        {"transcript": "tone one", "duration": 0.4, "file_name": "1-1.0.wav", "high": 1}
    ]
    assert rows.audio(1).dtype == np.float32
    np.testing.assert_array_equal(rows.audio(1), soundfile.read(tmp_path / "1-1.0.wav")[0])
    assert list(map(len, rows.variants(1))) == [6400, 8000]


@pytest.mark.parametrize(
    ("cell", "files"),
    [
        ("manifest:a.json", {"train": ["a.json"]}),
        ("Manifest: a.json; b.json", {"train": ["a.json", "b.json"]}),
        ("manifest:train=a.json;dev=b.json", {"train": ["a.json"], "dev": ["b.json"]}),
        ("dev=manifest:a.json; dev=manifest:b.json", {"dev": ["a.json", "b.json"]}),
    ],
)
def test_a_cell_names_manifests_without_reading_them(cell, files, tmp_path):
    source = describe_source("clips", None, cell, tmp_path)

    assert source.is_speech
    assert source.splits() == tuple(files)
    assert source.speech.files() == {s: tuple(tmp_path / n for n in files[s]) for s in files}


def test_the_fingerprint_follows_the_content_and_not_the_folder(write_speech, tmp_path_factory):
    sheet = write_speech()
    first = tones(sheet).open("train")
    moved = shutil.copytree(sheet.parent, tmp_path_factory.mktemp("moved") / "copy")
    assert tones(moved / sheet.name).open("train").fingerprint == first.fingerprint

    manifest = moved / "tones.json"
    manifest.write_text(manifest.read_text().replace("Tone 1", "Note 1"))
    corrected = tones(moved / sheet.name).open("train")
    assert corrected.fingerprint != first.fingerprint
    assert corrected.audio_fingerprint == first.audio_fingerprint

    soundfile.write(sheet.parent / "0-1.0.wav", np.zeros(4800), 16_000)
    assert tones(sheet).open("train").fingerprint != first.fingerprint

    for settings, same in {"trim_silence = true": False, "perturbations.gain = true": True}.items():
        rows = tones(write_speech(settings=settings)).open("train")
        assert (rows.fingerprint == first.fingerprint) == same


def test_a_missing_file_is_named(write_speech, tmp_path):
    source = tones(write_speech())
    source.open("train")
    (tmp_path / "2-1.0.wav").unlink()

    with pytest.raises(SourceError, match=r"2-1\.0\.wav: cannot read this audio file of"):
        source.open("train")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"\ud800": 1}, ".* is half of a character"),
        ({"deep": json.loads("[" * 100 + "]" * 100)}, "values are nested more than 32 deep"),
    ],
)
def test_a_field_that_cannot_be_a_column_is_named(write_speech, tmp_path, fields, message):
    source = tones(write_speech())
    entries = json.loads((tmp_path / "tones.json").read_text())
    entries[1] |= fields
    (tmp_path / "tones.json").write_text(json.dumps(entries))

    with pytest.raises(SourceError, match=f"entry 2: {message}"):
        source.open("train")


def test_clips_are_counted_without_their_audio(write_speech, tmp_path):
    source = tones(write_speech(settings="min_duration = 0.4"))
    for path in tmp_path.glob("*.wav"):
        path.unlink()

    assert source.size("train") == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("max_duraton = 3", "Did you mean 'max_duration'"),
        ("max_utts = 'all'", r"mine\.toml:6: max_utts must be a whole number"),
        ("perturbations.gain.p = 'a'", r"mine\.toml:6: p must be a number"),
        ("sample_rate = 8000", "tasks give audio at 16000 Hz"),
        ("perturbations = true", "perturbations must be a table"),
        ("[datasets.pets]\nmax_duration = 3", "unknown setting 'max_duration'"),
    ],
)
def test_bad_settings_are_refused(write_speech, settings, message):
    with pytest.raises(ExperimentError, match=message):
        promptmix.load(write_speech(settings=settings))


def test_the_stored_clips_of_the_first_rows_do_not_stand_for_all(write_speech):
    promptmix.prepare("train", write_speech(settings="first_rows = 1"))
    promptmix.prepare("train", sheet := write_speech())

    rows = tones(sheet).open("train")
    examples = islice(promptmix.stream("tones_write", sheet), len(rows))
    sizes = [len(rows.audio(row)) for row in range(len(rows))]
    assert sorted(len(example["audio"]) for example in examples) == sorted(sizes)
