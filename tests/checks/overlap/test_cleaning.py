"""Copies within other text, rephrased copies and repeats. All rows here are model-written."""

import json
import random
import sys

import pytest

import promptmix
from promptmix.system.errors import UsageError

QUIZ = [
    ("Which moon of Saturn has lakes of liquid methane?", ["Titan", "Rhea", "Mimas", "Dione"]),
    ("Grass needs", ["bright sunlight", "loud music", "rock salt", "darkness"]),
    ("Which is true?", ["Ice floats on water", "Iron floats", "Oil sinks", "Cork sinks"]),
]
PROBLEMS = {
    "A baker sells 17 loaves each morning and 9 loaves each evening. How many loaves does she "
    "sell in 6 days?": "Every morning a bakery sells seventeen loaves, and nine more in the "
    "evening. What is the count after six days?",
    "A train travels 240 miles in 4 hours. How far does it travel in 7 hours at that speed?": "If "
    "a locomotive covers 240 miles in four hours, what distance will it travel in seven hours?",
    "Mia buys 3 notebooks for 12 dollars each and pays with 50 dollars. What is her change?": "",
    "A tank holds 800 litres and leaks 25 litres a day. When will the tank be half empty?": "",
}
UNRELATED = [
    "A baker has 40 eggs and uses 3 eggs for each cake. How many whole cakes can he bake?",
    "Which moon is the largest, and does grass need much water in the summer?",
    "Which is true? Paris is in Spain, or Rome is in Italy?",
]


def chat(*texts, system=None):
    roles = ("user", "assistant") * len(texts)
    turns = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    return {"messages": [{"role": "system", "content": system}] * bool(system) + turns}


def chats(rows):
    return {"source": rows, "shape": "messages"}


def templated(rows, *jinjas, groups=("train",), **more):
    templates = [{"name": f"t{n}", "jinja": jinja, **more} for n, jinja in enumerate(jinjas)]
    return {"source": rows, "templates": templates, "groups": groups}


@pytest.fixture
def check(sample_vocabulary, tmp_path):
    """Gives the result, and the listed rows by dataset."""

    def check(datasets, **options):
        experiment = {"vocabulary": str(sample_vocabulary), "datasets": datasets}
        options = {"workers": 1, "leave_out": tmp_path / "out.json", **options}
        checked = promptmix.check(None, experiment, **options)
        listed = json.loads(options["leave_out"].read_text())["datasets"]
        return checked, {name: entry["rows"] for name, entry in listed.items()}

    return check


def test_a_short_question_is_found_in_any_turn_with_its_options_or_other_words(check):
    quiz = [{"q": question, "options": options} for question, options in QUIZ]
    listed = ["\n".join([q, *map("{}) {}".format, "abcd", options)]) for q, options in QUIZ]
    rows = [
        chat(f"Quick one: {QUIZ[0][0].upper()} Thanks!", "Titan"),
        chat("Hi", "Hello", f"Help me.\n{listed[1]}", "a"),
        chat("Write a quiz.", listed[2]),
        chat("Go.", "Titan", system=f"Answer this. {listed[0]}"),
        *(chat(text, "Hard to say.") for text in UNRELATED),
    ]
    exam = templated(quiz, "{{ q }} {{ options }} ||| a", groups=["eval"])

    checked, found = check({"chat": chats(rows), "exam": exam})

    assert found == {"chat": [0, 1, 2, 3]}
    [leak] = [each for each in checked.findings if each.code == "text-overlap"]
    assert (leak.severity, leak.count) == ("error", 3)


def test_a_whole_copy_is_reported_but_spoils_no_run(check):
    rows = [{"q": question, "a": options[0]} for question, options in QUIZ]
    exam = templated({"test": rows[:1]}, "{{ q }} ||| {{ a }}", groups=["eval"])

    checked, _ = check({"lessons": templated(rows, "{{ q }} ||| {{ a }}"), "exam": exam})

    [leak] = [each for each in checked.findings if each.code == "text-overlap"]
    assert (leak.severity, leak.count) == ("warning", 1)
    assert (checked.overlap[0].rows, checked.overlap[0].dropped) == (1, 1)


@pytest.fixture
def rephrased(check, tmp_path):
    lines = (json.dumps({"question": text, "answer": "12"}) for text in PROBLEMS)
    (benchmark := tmp_path / "sums.jsonl").write_text("\n".join(lines))
    texts = [*UNRELATED, *filter(None, PROBLEMS.values())]
    datasets = {"chat": chats([chat(text, "Let me see.") for text in texts])}
    return lambda **options: check(datasets, against=benchmark, **options)


def test_rephrased_rows_of_a_file_outside_the_sheet_are_found(rephrased):
    checked, found = rephrased()

    assert found == {"chat": [3, 4]}
    [loss] = checked.overlap
    assert (loss.search, loss.other, loss.rows, loss.of_rows) == ("rephrased", "sums.jsonl", 2, 5)
    assert loss.pairs[1].text.startswith("If a locomotive")
    assert loss.pairs[1].other_text.startswith("A train travels")
    assert checked.method == "words and numbers"


@pytest.mark.parametrize("size", [4, 60])
def test_rows_that_fill_in_one_form_are_not_rephrased(check, size):
    form = "Which river 0.{0} flows past town{0} in region{0} during the wet season?"
    rows = [{"q": form.format(n), "a": "none"} for n in range(size + 20)]
    splits = {"train": rows[:20], "test": rows[20:]}

    assert check({"rivers": templated(splits, "{{ q }} ||| {{ a }}")}, search="rephrased")[1] == {}


def test_a_flag_chooses_what_is_listed(rephrased):
    assert rephrased(search=["copies", "repeats"])[1] == {}
    with pytest.raises(UsageError, match="copies, rephrased, repeats"):
        rephrased(search="repeat")


def test_it_says_when_the_extra_is_missing(rephrased, monkeypatch):
    monkeypatch.delenv("PROMPTMIX_EMBEDDINGS")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)

    assert rephrased()[0].method == "words and numbers, without the onnx extra"


@pytest.fixture
def in_doubt(check):
    """Both rows share more than half of a prompt's words, but only the first means the same."""
    prompts = [
        "Why do most leaves on oak trees turn red and brown when autumn arrives each year?",
        "How can a small child safely learn to ride the old bicycle without any help at home?",
    ]
    rows = [
        chat("Why do most leaves on oak trees turn red and brown in the fall?", "Pigments."),
        chat("How can a small bank learn to ride the recession safely without any help?", "Save."),
    ]
    exam = templated([{"q": text} for text in prompts], "{{ q }} ||| ?", groups=["eval"])
    return lambda: check({"chat": chats(rows), "exam": exam})


@pytest.mark.slow
def test_the_embedding_model_judges_the_candidates(in_doubt, monkeypatch, real):
    monkeypatch.delenv("PROMPTMIX_EMBEDDINGS")

    checked, found = in_doubt()

    assert found == {"chat": [0]}
    assert checked.method.endswith("judged by all-MiniLM-L6-v2")


def test_a_model_that_cannot_be_loaded_leaves_words_alone(in_doubt, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("PROMPTMIX_EMBEDDINGS", str(tmp_path))

    assert in_doubt()[0].method == "words and numbers"
    assert "found by words alone" in caplog.text


def test_the_earlier_dataset_keeps_its_copy_in_any_shape(check):
    question, answer = "Why does bread rise in a warm kitchen?", "Yeast gives off gas."
    system = "You are a patient teacher who explains each thing in plain words. " * 9
    first = [chat(question, answer, system=system), chat("Name a cloud.", answer, system=system)]
    second = [
        {"instruction": "Why does bread rise", "input": "IN A WARM KITCHEN?", "output": answer},
        {"instruction": question, "input": "", "output": "It does not."},
    ]
    third = templated(
        [{"q": question, "a": answer}], "Q: {{ q }} ||| {{ a }}", "{{ a }} ||| {{ q }}"
    )

    checked, found = check(
        {"z": chats(first), "b": {"source": second, "shape": "alpaca"}, "a": third}
    )

    assert found == {"a": [0], "b": [0]}
    assert [(x.dataset, x.other) for x in checked.overlap] == [("b", "z"), ("a", "z")]


def test_a_label_is_an_answer_and_a_dropped_row_is_no_earlier_copy(check):
    rows = [{"text": "A fine film.", "label": n % 2, "n": n} for n in range(5)]
    table = templated(rows, "{{ text }} ||| {{ answer_choices[label] }}", answer_choices="a ||| b")

    assert check({"films": table | {"where": "n > 0"}})[1] == {"films": [3, 4]}


def test_other_questions_about_a_passage_do_not_repeat(check):
    passage = " ".join(f"word{n}" for n in range(200))
    rows = [{"text": passage, "q": f"Is it about {n % 5}?"} for n in (0, 1, 2, 3, 4, 6)]
    reading, chatted = templated(rows, "{{ text }} {{ q }} ||| yes"), f"{passage} Is it about 0?"

    found = check({"reading": reading, "chat": chats([chat(chatted, "yes")])})[1]

    assert found == {"reading": [5], "chat": [0]}


def test_a_question_about_another_dialogue_is_no_overlap(check):
    def quiz(*turns):
        rows = [{"turns": turns, "q": "What does the man want to do?", "options": ["Eat", "Go"]}]
        jinja, choices = "{{ turns }} {{ q }} ||| Go", "{{ options | join('|||') }}"
        return templated(rows, jinja, answer_choices=choices)

    exam = quiz("M: I am rather hungry now.", "W: Then have some bread.") | {"groups": ["eval"]}

    assert check({"lessons": quiz("M: It is getting late.", "W: So it is."), "exam": exam})[1] == {}


def test_one_file_under_two_templates_does_not_repeat_itself(check):
    rows = [{"text": f"Review number {n}", "a": "yes"} for n in range(3)]
    good, short = (templated(rows, f"{{{{ text }}}} {ask} ||| yes") for ask in ("Good?", "Short?"))

    assert check({"good": good, "short": short, "again": good})[1] == {"again": [0, 1, 2]}


def test_held_out_rows_are_no_overlap(check):
    rows = [chat(f"{question} Think first.", "Hm.") for question in PROBLEMS]

    checked, found = check({"chat": chats(rows) | {"holdout": 2}})

    assert (found, checked.overlap) == ({}, [])


def jaccard(one, other):
    first, second = (
        {tuple(words[at : at + 5]) for at in range(max(1, len(words) - 4))}
        for words in (one.lower().split(), other.lower().split())
    )
    return len(first & second) / len(first | second)


@pytest.mark.parametrize(("seed", "workers"), [(0, 1), (1, 2)])
def test_repeats_are_those_of_comparing_every_pair(check, seed, workers):
    draw, pairs = random.Random(seed), []

    def changed(text):
        words = text.split()
        for _ in range(draw.choice([0, 0, 1, 2])):
            words[draw.randrange(len(words))] = f"x{draw.randrange(9)}"
        return " ".join(words).upper()

    for _ in range(90):
        sizes = draw.choices([1, 4, 30, 60, 90], k=2)
        pair = [" ".join(f"w{draw.randrange(999)}" for _ in range(size)) for size in sizes]
        pairs += [pair, list(map(changed, pair))]
    draw.shuffle(pairs)
    expected = {
        row
        for row, pair in enumerate(pairs)
        if any(all(jaccard(*x) >= 0.8 for x in zip(pair, y, strict=True)) for y in pairs[:row])
    }

    found = set(check({"d": chats([chat(*pair) for pair in pairs])}, workers=workers)[1]["d"])

    assert found <= expected
    assert len(found) >= 0.95 * len(expected) > 30


def test_the_command_and_the_report_show_pairs_side_by_side(write_experiment, cli, tmp_path):
    rows = [chat("Is <b>this</b> the same row?", "It is.")]
    toml = "".join(f'[datasets.{name}]\nshape = "messages"\n' for name in "ab")
    sheet = write_experiment(toml=toml, templates={}, rows={"a": rows, "b": rows})

    printed = cli("check", "-e", sheet, "--workers", 1).out
    cli("report", "-e", sheet, "--out", tmp_path / "page.html", "--workers", 1)

    assert "b, row 0: Is <b>this</b> the same row? It is." in printed
    assert "| a (train), row 0: Is <b>this</b>" in printed
    page = (tmp_path / "page.html").read_text().partition('id="overlap"')[2]
    assert "<b>b</b> would lose 1 of 1 rows" in page
    assert page.partition("</section>")[0].count("Is &lt;b&gt;this&lt;/b&gt;") == 2


def test_rows_repeat_in_whichever_order_their_options_are_listed(check):
    rows = [{"q": QUIZ[0][0], "listed": QUIZ[0][1], "label": n // 6} for n in range(7)]
    table = templated(
        rows,
        "{{ q }} {{ options }} ||| {{ answer_choices[label] }}",
        answer_choices="{{ listed | join('|||') }}",
        options="letters",
        answer="mark",
        shuffle_choices=True,
    )

    assert check({"quiz": table})[1] == {"quiz": [1, 2, 3, 4, 5]}


def test_every_benchmark_of_a_folder_is_searched_for_but_not_its_training_rows(check, tmp_path):
    folder = tmp_path / "benchmarks"
    for name, text in zip(("arc", "quiz", "gsm/train", "gsm/test"), PROBLEMS, strict=True):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / f"{name}.jsonl").write_text(json.dumps({"question": text}))
    (folder / "README.md").write_text("Three benchmarks.")
    datasets = {"chat": chats([chat(text, "Hm.") for text in PROBLEMS])}

    assert check(datasets, against=folder)[1] == {"chat": [0, 1, 3]}


def test_rows_that_where_drops_are_no_leak(check):
    rows = [chat(text, "Hm.") | {"n": n} for n, text in enumerate(PROBLEMS)]
    exam = templated([{"q": text} for text in PROBLEMS], "{{ q }} ||| ?", groups=["eval"])

    assert check({"chat": chats(rows) | {"where": "n > 2"}, "exam": exam})[1] == {"chat": [3]}
