import subprocess
import sys

import pytest

import promptmix
from promptmix.examples.lazy import LazySplit
from promptmix.speech import manifest as speech_manifest
from promptmix.system.errors import ExperimentError, TemplateError, VocabularyError
from promptmix.vocabulary import load_encoder

RUN = [103] * 100


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path / "home"))


def first_example(sheet, name="tones_write"):
    task = promptmix.load(sheet).tasks[name]
    example = LazySplit(task, "train").of_rows(range(1)).table.to_pylist()[0]
    return example, load_encoder(task.vocabulary).encode


def write(jinja):
    return [{"name": "write", "jinja": jinja}]


def test_the_marker_becomes_a_run_of_placeholders(write_speech):
    example, encode = first_example(write_speech())

    assert example["inputs_pretokenized"] == "Write down <SpeechHere> in words"
    assert example["inputs"] == encode("Write down") + RUN + encode("in words")
    assert example["targets_pretokenized"] == "tone zero"


def test_a_marker_in_the_data_is_only_text(write_speech, tmp_path):
    templates = write("{{ transcript }} <SpeechHere> ||| {{ transcript }}")
    sheet = write_speech(settings="normalize_transcripts = false", templates=templates)
    manifest = tmp_path / "tones.json"
    manifest.write_text(manifest.read_text().replace("Tone 0!", "a ||| <SpeechHere>"))
    example, encode = first_example(sheet)

    assert example["inputs"] == encode("a ||| <SpeechHere>") + RUN
    assert example["targets"] == [*encode("a ||| <SpeechHere>"), 1]


def test_a_marker_in_a_text_task_is_only_text(write_experiment):
    templates = {"pets": write("<SpeechHere> ||| x")}
    sheet = write_experiment(toml="vocabulary_shift = 103", templates=templates)
    example, encode = first_example(sheet, "pets_write")

    assert example["inputs"] == encode("<SpeechHere>")


@pytest.mark.parametrize(
    ("jinja", "found"),
    [
        ("Listen ||| x", "0 <SpeechHere> markers"),
        ("<SpeechHere><SpeechHere> ||| x", "2 <SpeechHere> markers"),
        ("<SpeechHere> ||| <SpeechHere>", "<SpeechHere> in the target"),
    ],
)
def test_markers_must_match_clips(write_speech, jinja, found):
    with pytest.raises(TemplateError, match=f"'write' gives {found} on row 0"):
        first_example(write_speech(templates=write(jinja)))


def test_an_unshifted_vocabulary_is_refused_with_the_fix(write_speech, cli):
    sheet = write_speech(toml="vocabulary_shift = 0")
    with pytest.raises(VocabularyError, match="vocabulary_shift = 103"):
        first_example(sheet)

    result = cli("prepare", "train", "-e", sheet, "--workers", 1, "--json")
    assert {item["name"] for item in result.json["failures"]} == {"tones_write", "tones_pitch"}


def test_shots_and_fitting_are_refused(write_speech):
    with pytest.raises(ExperimentError, match="so it cannot have shots"):
        promptmix.load(write_speech(toml='[mixtures.few]\ngroups = ["train"]\nshots = 2'))
    with pytest.raises(TemplateError, match="cannot be fitted to 101"):
        first_example(write_speech(toml='fit = "sentences"\ninputs_length = 101'))


def test_clips_are_decoded_and_stored_once_and_counted(write_speech, cli, monkeypatch):
    sheet = write_speech((0.05, 0.4, 0.5, 0.9), (1.0, 0.8), "max_duration = 0.6")
    decoded, load_audio = [], speech_manifest.load_audio

    def counting(path, *arguments):
        decoded.append(path.name)
        return load_audio(path, *arguments)

    monkeypatch.setattr(speech_manifest, "load_audio", counting)
    result = cli("prepare", "tones_*", "-e", sheet, "--workers", 1, "--json")
    again = cli("prepare", "tones_write", "-e", sheet, "--workers", 1)

    assert decoded == ["1-1.0.wav", "1-0.8.wav", "2-1.0.wav", "2-0.8.wav"]
    assert result.json["tasks"][0]["clips"] == {
        "kept": 2,
        "kept_hours": pytest.approx(0.9 / 3600),
        "dropped": {"too_short": 1, "too_long": 1},
        "dropped_hours": pytest.approx(0.95 / 3600),
        "over_30_s": 0,
    }
    assert "tones, train: kept 2 clips (0.9 s), dropped 2 (" in again.out
    (audio,) = [e for e in cli("store", "--json").json["entries"] if e["name"] == "tones (audio)"]
    assert audio["bytes"] == pytest.approx(4 * (6400 + 8000 + 8000 + 10_000), abs=3000)


def test_a_corrupt_file_is_named_and_stops_only_its_dataset(write_speech, cli, tmp_path):
    sheet = write_speech()
    (tmp_path / "1-1.0.wav").write_text("not audio")
    result = cli("prepare", "train", "-e", sheet, "--split", "train", "--workers", 1, "--json")

    assert result.status == 1
    assert [task["name"] for task in result.json["tasks"]] == ["pets_kind", "pets_say"]
    assert "1-1.0.wav: cannot read the audio" in result.json["failures"][0]["error"]


def test_pruning_takes_only_the_audio_that_is_stale(write_speech, cli):
    for seconds in [(0.3,), (0.3, 0.4)]:
        sheet = write_speech(seconds)
        cli("prepare", "tones_write", "-e", sheet, "--workers", 1)
    cli("store", "--prune", "--stale", "-e", sheet)

    left = [(entry["name"], entry["examples"]) for entry in cli("store", "--json").json["entries"]]
    assert left == [("tones (audio)", 2), ("tones_write", 2)]


def test_an_export_refuses_speech(write_speech, cli, tmp_path):
    result = cli("export", "train", "-e", write_speech(), "--out", tmp_path / "out")

    assert result.status == 1
    assert "cannot carry its audio" in " ".join(result.err.split())


def test_text_tasks_import_nothing_of_speech(write_experiment):
    code = f"""
import sys, promptmix
next(promptmix.batches("pets_say", {str(write_experiment())!r}, batch_size=2, pack=False))
print([name for name in sys.modules if "speech" in name or name in ("soundfile", "soxr")])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_a_manifest_whose_clips_are_all_dropped_says_so(write_speech, cli):
    result = cli("prepare", "tones_write", "-e", write_speech(settings="min_duration = 1"))

    assert "tones, train: kept 0 clips (0.0 s), dropped 3 (1.2 s; 3 too_short)." in result.out


def test_a_list_of_files_gives_unlabelled_examples(write_speech, tmp_path):
    sheet = write_speech()
    (tmp_path / "files.txt").write_text("1-1.0.wav\n")
    sheet.write_text(sheet.read_text().replace("test=tones.json", "test=files.txt"))
    (example,) = promptmix.stream("tones_write", sheet, "test", epochs=1)

    assert (example["targets_pretokenized"], len(example["audio"])) == ("<NO LABEL>", 6400)
