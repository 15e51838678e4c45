import pickle
import random
from pathlib import Path
from types import SimpleNamespace

import pytest

import promptmix
from promptmix.checks.overlap import search as searching
from promptmix.checks.overlap.losses import explain, rows_to_leave_out
from promptmix.checks.overlap.search import find_overlap
from promptmix.experiment.excluded_rows import write_excluded_rows
from promptmix.system.jobs import LocalRunner

SHEET = "dataset,groups,source\nlessons,train,lessons\nexam,eval,exam\n"
TEMPLATES = {
    "lessons": [{"name": "say", "jinja": "{{ text }} ||| {{ label }}"}],
    "exam": [{"name": "ask", "jinja": "{{ passage }} {{ question }} ||| {{ answer }}"}],
}


def words(seed, count=30):
    draw = random.Random(seed)
    return " ".join(f"w{draw.randrange(10**6)}" for _ in range(count))


def lessons(*planted):
    texts = [*(words(f"lesson {number}") for number in range(3)), *planted]
    return [{"text": text, "label": "yes", "unread": words(0)} for text in texts]


def exam(**fields):
    return [
        {"passage": words(number), "question": words(-number - 9, 6), "answer": "yes"} | fields
        for number in range(8)
    ]


def search(sheet, labels=None, workers=1):
    experiment = promptmix.load(str(sheet))
    labels = [d.label for d in experiment.datasets if labels is None or d.label in labels]
    overlap = find_overlap(experiment, labels, LocalRunner(workers), ["copies"])
    findings, _ = explain(overlap, experiment, labels)
    return SimpleNamespace(findings=findings, left_out=rows_to_leave_out(overlap))


def summary(overlap):
    return [(found.code, found.severity, found.dataset, found.count) for found in overlap.findings]


@pytest.fixture
def write(write_experiment):
    def write(training, evaluation=None, sheet=SHEET, toml=""):
        rows = {"lessons": training, "exam": {"validation": evaluation or exam()}}
        return write_experiment(sheet, toml, TEMPLATES, rows)

    return write


def run_of(count):
    return " ".join(words(5).split()[4 : 4 + count])


@pytest.mark.parametrize(
    ("planted", "way"),
    [
        (words(5), "a whole field"),
        ("\u201c" + words(5).upper().replace(" ", " ,\n") + "\u201d", "a whole field"),
        (f"Before it. {run_of(13)} And after.", "a run of 13 words"),
    ],
)
def test_text_is_found_under_another_column_and_template(write, planted, way):
    overlap = search(write(lessons(planted)))

    assert summary(overlap) == [("text-overlap", "error", "exam", 1)]
    assert f"({way}: 1)" in overlap.findings[0].message
    assert overlap.findings[0].example.startswith("row 5 and training row 3: w")
    assert run_of(8) in overlap.findings[0].example
    assert overlap.left_out["lessons"].rows == {3}


@pytest.mark.parametrize("near_miss", [run_of(12), words(-14, 6), "yes", "", None])
def test_short_runs_minor_fields_and_unread_columns_are_no_overlap(write, near_miss):
    overlap = search(write(lessons(near_miss)))

    assert (overlap.findings, overlap.left_out) == ([], {})


def test_a_short_question_counts_when_it_is_most_of_its_row(write):
    assert search(write(lessons(words(-14, 6)), exam(passage=""))).left_out["lessons"].rows == {3}


def test_a_short_question_about_another_sentence_is_no_overlap(write):
    question = "What will Sam want to do next?"
    rows = [*exam(), {"passage": "Sam missed the last bus home.", "question": question}]

    assert search(write(lessons(question), rows)).findings == []


def test_nested_text_is_found(write):
    rows = [{"text": {"turns": turns}, "label": 0} for turns in ([], None, ["hello", words(2)])]

    assert search(write(rows)).left_out["lessons"].rows == {2}


def test_text_without_spaces_is_found(write):
    han = "".join(map(chr, range(0x4E00, 0x4E20)))
    rows = [*exam(), {"passage": han, "question": "", "answer": ""}]

    assert search(write(lessons(han[:12], han[5:20]), rows)).left_out["lessons"].rows == {4}


def test_boilerplate_is_no_overlap_but_a_passage_with_many_questions_is(write):
    stock, footer = words("stock", 20), words("footer", 20)
    rows = [row | {"passage": f"{row['passage']} {footer}"} for row in exam(question=stock)]
    rows += exam(question=stock)[:3] + exam(passage=words("shared"))

    assert summary(search(write(lessons(stock, footer), rows))) == []
    assert search(write(lessons(words("shared")), rows)).findings[0].count == 8


def test_leaving_the_rows_out_silences_the_finding_and_keeps_the_list(write, tmp_path):
    training = lessons(words(5), words(5), words(6))
    before = search(write(training))
    write_excluded_rows(tmp_path / "out.json", before.left_out)
    after = search(write(training, toml='leave_out = "out.json"'))

    assert summary(before) == [("text-overlap", "error", "exam", 2)]
    assert (after.findings, after.left_out) == ([], before.left_out)


def test_many_pieces_and_two_workers_find_the_same(write):
    filler = [f"w{number}" for number in range(17_000)]
    sheet = write(lessons(words(5), *filler, run_of(20), words(7)))

    whole = search(sheet)

    assert whole.left_out["lessons"].rows == {3, 17_004, 17_005}
    assert search(sheet, workers=2) == whole


def test_each_evaluation_split_has_its_own_finding_and_row_numbers(write):
    training = {"train": lessons(words(5)), "validation": lessons()[2:]}

    found = search(write(training)).findings

    assert [(each.dataset, each.example.split(":")[0]) for each in found] == [
        ("lessons", "row 0 and training row 2"),
        ("exam", "row 5 and training row 3"),
    ]


def test_past_the_bound_runs_are_sampled_and_a_note_says_so(write, monkeypatch):
    monkeypatch.setattr(searching, "MOST_BYTES", 1000)
    overlap = search(write(lessons(words(5))))

    assert [found.code for found in overlap.findings] == ["text-overlap", "overlap-incomplete"]
    assert overlap.findings[1].example.startswith("exam (validation), 1 in ")


@pytest.mark.parametrize(("asked", "count"), [(["exam"], 1), (["lessons"], 1), ([], 0)])
def test_a_pair_is_compared_if_either_dataset_is_asked_for(write, asked, count):
    assert len(search(write(lessons(words(5))), asked).findings) == count


def test_a_leak_into_a_validation_split_that_no_mixture_scores_is_a_warning(write):
    overlap = search(write({"train": lessons(), "validation": lessons()[:1]}))

    assert summary(overlap) == [("text-overlap", "warning", "lessons", 1)]
    assert "(the whole row: 1)" in overlap.findings[0].message


@pytest.mark.parametrize(
    "source", ["lessons", "test=lessons/train.jsonl", "exam"], ids=["folder", "file", "copy"]
)
def test_one_split_on_both_sides_under_another_name(write, source):
    overlap = search(write(lessons(), lessons(), SHEET.replace("eval,exam", f"eval,{source}")))

    assert (summary(overlap), overlap.left_out) == ([("dataset-overlap", "error", "exam", 3)], {})


@pytest.mark.parametrize(
    ("name", "settings", "count"),
    [
        ("more", "", 0),
        ("latest", "", 0),
        ("my_eval", "", 1),
        ("my_eval", 'use = "train"', 0),
        ("more", 'use = "eval"', 1),
    ],
)
def test_a_lone_train_split_is_an_alarm_only_in_an_evaluation_mixture(write, name, settings, count):
    toml = f'[mixtures.a]\ngroups = ["train"]\n[mixtures.{name}]\ngroups = ["train"]\n{settings}'

    assert [f.code for f in search(write(lessons(), toml=toml)).findings] == (
        ["dataset-overlap"] * count
    )


def test_paths_and_jobs_do_not_grow_with_the_pairs_of_datasets(write_experiment, monkeypatch):
    resolved, job_bytes, resolve = [], [], Path.resolve

    class Measuring:
        def run(self, label, jobs):
            if label == "Searching training rows":
                job_bytes.append(len(pickle.dumps(jobs[0])))
            return LocalRunner(1).run(label, jobs)

    def cost(count):
        names = [f"d{number}" for number in range(count)]
        rows = {n: {s: [{"text": words(n + s)}] for s in ("train", "test")} for n in names}
        experiment = promptmix.load(write_experiment(rows=rows))
        resolved.clear()
        assert rows_to_leave_out(find_overlap(experiment, names, Measuring())) == {}
        return len(resolved) / count, job_bytes[-1]

    monkeypatch.setattr(Path, "resolve", lambda path: resolved.append(path) or resolve(path))

    few, many = cost(2), cost(8)

    assert many[0] <= few[0]
    # Pickles differ by a few bytes with which strings are one object.
    assert many[1] <= few[1] + 100


def test_an_unreadable_source_is_skipped(write, tmp_path):
    sheet = write(lessons(words(5)))
    (tmp_path / "lessons/train.jsonl").write_text("{broken")

    assert search(sheet).findings == []


def test_other_datasets_are_not_downloaded_but_counted(write, write_experiment):
    write(lessons())
    sheet = write_experiment(
        SHEET + "imdb,train,\n", "", TEMPLATES | {"imdb": TEMPLATES["lessons"]}, {}
    )

    assert summary(search(sheet, ["exam"])) == [("overlap-incomplete", "note", None, 2)]


def test_the_sample_has_no_overlap():
    assert search("sample").findings == []
