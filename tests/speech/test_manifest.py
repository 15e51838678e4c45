import json

import pytest

from promptmix.speech.manifest import Entry, Variant, read_manifests
from promptmix.speech.options import SpeechOptions
from promptmix.system.errors import ExperimentError, SourceError

SPEEDS = {
    "original_duration": 9,
    "files": [
        {"fname": "slow.wav", "duration": 10, "speed": 0.9},
        {"fname": "same.wav", "duration": 9, "speed": 1},
    ],
}


def read(*paths, **options):
    return read_manifests(paths, SpeechOptions.from_mapping(options))


def durations(manifest):
    return [entry.duration for entry in manifest.entries]


def test_jasper_and_nemo_layouts_give_the_same_entry(tmp_path, write_manifest):
    common = {"offset": 0.5, "speaker": 7}
    nemo = {"audio_filepath": "0.wav", "duration": 2, "text": "Hi, Dr. Li!", **common}
    (tmp_path / "nemo.json").write_text(f"\n{json.dumps(nemo)}\r\n\r\n", encoding="utf-8-sig")
    jasper = write_manifest({"transcript": "Hi, Dr. Li!", "original_duration": 2, **common})

    expected = Entry("hi doctor li", 2, 0.5, (Variant(tmp_path / "0.wav", 2),), {"speaker": 7})
    assert read(jasper, tmp_path / "nemo.json").entries == (expected, expected)
    assert read(jasper, normalize_transcripts=False).entries[0].transcript == "Hi, Dr. Li!"
    assert read(jasper, data_dir="wav").entries[0].variant().path == tmp_path / "wav/0.wav"


def test_a_list_of_files_has_durations_and_no_transcripts(tmp_path, write_audio, tone):
    path = write_audio("[1] a.flac", tone(0.5, 8000), 8000)
    (tmp_path / "clips.txt").write_text(f"[1] a.flac\n\n{path}\n")

    assert (
        read(tmp_path / "clips.txt").entries
        == (Entry(None, 0.5, 0, (Variant(path, 0.5),), {}),) * 2
    )
    path.unlink()
    with pytest.raises(SourceError, match=r"clips\.txt:1: .*a\.flac: there is no such audio file"):
        read(tmp_path / "clips.txt")


def test_keys_are_known_in_any_letter_case(tmp_path):
    entry = {"Audio_Filepath": "a.wav", "Duration": 2, "OFFSET": 1, "Text": "Hi"}
    (tmp_path / "m.json").write_text(json.dumps(entry))

    variants = (Variant(tmp_path / "a.wav", 2),)
    assert read(tmp_path / "m.json").entries == (Entry("hi", 2, 1, variants, entry),)


def test_an_offset_past_the_end_is_no_short_clip(write_manifest, write_audio, tone):
    write_audio("a.wav", tone(1))
    path = write_manifest({"offset": 1500, "files": [{"fname": "a.wav"}]})

    with pytest.raises(SourceError, match=r"entry 1: offset is 1500, but .* ends at 1\.00 s"):
        read(path)


def test_one_path_needs_no_list_and_a_tilde_may_be_a_plain_name(tmp_path, write_manifest):
    manifest = read_manifests(str(write_manifest(1)), SpeechOptions(data_dir="~no such user"))

    assert manifest.entries[0].variant().path == tmp_path / "~no such user/0.wav"


def test_bounds_are_inclusive_and_drops_are_counted(write_manifest):
    manifest = read(write_manifest(0.05, 0.1, 5, 6, 7, {"transcript": 3}), max_duration=5)

    assert (durations(manifest), manifest.kept_seconds) == ([0.1, 5], 5.1)
    assert manifest.dropped == {"too_short": 1, "too_long": 2, "no_transcript": 1}
    assert manifest.dropped_seconds == {"too_short": 0.05, "too_long": 13, "no_transcript": 1}


def test_max_utts_caps_all_manifests_together_before_sorting(write_manifest):
    paths = [write_manifest(0.01, 3, 2, 1, name=f"{name}.json") for name in "abc"]

    manifest = read(*paths, max_utts=2, sort_by_duration=True)

    assert durations(manifest) == [2, 3]
    assert manifest.dropped == {"too_short": 3, "over_max_utts": 7}


def test_speed_variants(write_manifest):
    path = write_manifest(SPEEDS)
    (entry,) = read(path, max_duration=9).entries
    strict = {"max_duration": 9, "pad_to_max_duration": True}
    (plain,) = read(path, **strict, ignore_offline_speed_perturbation=True).entries

    assert [entry.variant(key).speed for key in (None, 0, 1, 2)] == [1, 0.9, 1, 0.9]
    assert read(path, **strict).dropped == {"too_long": 1}
    assert [variant.path.name for variant in plain.variants] == ["same.wav"]


def test_an_empty_transcript_is_read_from_its_file(tmp_path, write_manifest):
    (tmp_path / "a.txt").write_bytes(b"one \r\ntwo\n")
    path = write_manifest({"transcript": "", "text_filepath": "a.txt"})

    assert read(path, normalize_transcripts=False).entries[0].transcript == "one two"


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"transcript": "?!"}, "cannot normalise the transcript '\\?!'"),
        ({"transcript": "1" + "0" * 40}, "cannot normalise .* 41 digits"),
        ({"offset": "1,5"}, "offset is '1,5'"),
        ({"original_duration": float("nan")}, "duration is nan"),
        ({"original_duration": 1e308}, "duration is 1e\\+308"),
        ({"files": [{"fname": "a", "duration": 1, "speed": 0}]}, "speed is 0"),
        ({"files": [{"fname": "a" * 300}]}, ".*there is no such audio file"),
        ({"files": [{"fname": "a\0", "duration": 1}]}, "the audio file's name is"),
        ({"transcript": "", "text_filepath": "\ud800"}, "text_filepath is"),
        ({"files": []}, "`files` lists no recording"),
        ({"files": [{"duration": 1}]}, "the audio file's name is None"),
        ({"transcript": "", "text_filepath": "gone.txt"}, ".*gone.txt: No such file"),
    ],
)
def test_a_bad_entry_is_named(write_manifest, entry, message):
    with pytest.raises(SourceError, match=f"manifest.json: entry 2: {message}"):
        read(write_manifest(1, entry))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"audio_filepath": "a", "duration": 1}\n{"audio', ":2: this is not valid JSON"),
        ('\n\n{"path": "a.wav"}', ":3: the entry names no audio"),
        ("[" * 100_000, ":1: this is not valid JSON"),
        ("[]", ": the manifest is empty"),
    ],
    ids=["cut", "other keys", "deep", "empty"],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "m.json").write_text(text)

    with pytest.raises(SourceError, match=f"m.json{message}"):
        read(tmp_path / "m.json")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_utt": 1}, "Did you mean 'max_utts'"),
        ({"max_utts": True}, "a whole number"),
        ({"min_duration": 3, "max_duration": 2}, "min_duration <= max_duration"),
        ({"sample_rate": 16}, "in hertz"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ExperimentError, match=message):
        SpeechOptions.from_mapping(options)


def test_real_transcripts_are_already_normal(shared):
    path = shared / "data/speech/manifest.json"
    manifest = read(path)

    assert (manifest.kept, round(manifest.kept_seconds, 1)) == (100, 766.6)
    assert manifest.entries == read(path, normalize_transcripts=False).entries
