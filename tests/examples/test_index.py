import itertools
import random
import sys
import zlib
from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import promptmix
from promptmix.examples.index import scan
from promptmix.examples.index.split_index import find_indexes
from promptmix.examples.lazy import LazySplit
from promptmix.prompts.prompt import Answers, Prompt, Template
from promptmix.prompts.proof import proven_rows
from promptmix.prompts.proof.columns import WHITE_SPACE, RowRun
from promptmix.prompts.renderer import Renderer
from promptmix.prompts.rows import RowBatch, read_batch
from promptmix.system.errors import SourceError, TemplateError
from promptmix.system.jobs import LocalRunner

ROWS = [
    {"text": "" if n % 5 == 3 else f"pet {n}", "n": n, "tags": ["a"] * (n % 3)} for n in range(20)
]
TEMPLATES = [
    {"name": "all", "jinja": "Say {{ text }} ||| it"},
    {"name": "bare", "jinja": "{{ text }} ||| it"},
    {"name": "even", "jinja": "{% if n % 2 == 0 %}Even ||| {{ (6 // (n - 6)) }}{% endif %}"},
    {
        "name": "tags",
        "jinja": "{% if tags %}Which? ||| a{% endif %}",
        "answer_choices": "{{ tags | join('|||') }}",
    },
]
DROPS = [[], [3, 8, 13, 18], list(range(1, 20, 2)), list(range(0, 20, 3))]


@pytest.fixture
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def open_splits(write_experiment, own_home):
    def open_(templates=TEMPLATES, rows=ROWS, toml=""):
        sheet = write_experiment(templates={"pets": templates}, rows={"pets": rows}, toml=toml)
        tasks = {t.prompt.template.name: t.base for t in promptmix.load(sheet).tasks.values()}
        return [LazySplit(tasks[template["name"]], "train") for template in templates]

    return open_


@pytest.fixture
def rendered(monkeypatch):
    """The rows that scans render, by template."""
    seen, decide = defaultdict(list), Renderer.decide

    def noting(self, batch):
        seen[self.prompt.template.name] += batch.numbers
        return decide(self, batch)

    monkeypatch.setattr(Renderer, "decide", noting)
    return seen


def drops(splits):
    return [kept.dropped.tolist() for kept in find_indexes(splits)]


def test_only_suspects_and_one_row_of_each_kind_are_rendered(open_splits, rendered):
    splits = open_splits()

    assert drops(splits) == DROPS
    # The last row of each kind stands for the others.
    assert {name: set(rows) for name, rows in rendered.items()} == {
        "all": {19},
        "bare": {*DROPS[1], 19},
        "even": set(range(20)),
        "tags": {*DROPS[3], 17, 19},
    }
    assert [split.kept.failing for split in splits] == [None, None, 6, None]


@pytest.mark.parametrize(
    "target", ["text", "text | lower", "tags[0]", "tags | choice", "answer_choices[n - 1]"]
)
def test_a_usual_target_is_proven_without_rendering(open_splits, rendered, target):
    rows = [{"text": "a", "tags": ["x"], "n": 1}] * 9 + [{"text": None, "tags": [], "n": None}]
    template = {"name": "t", "jinja": f"Q ||| {{{{ {target} }}}}", "answer_choices": "x ||| y"}

    assert drops(open_splits([template], rows)) == [[9]]
    assert set(rendered["t"]) == {8, 9}


def test_examples_map_to_their_rows(open_splits):
    kept = open_splits()[1].kept

    assert len(kept) == 16
    assert kept.rows(np.array([0, 2, 3, 15])).tolist() == [0, 2, 4, 19]


def test_a_second_opening_compiles_and_renders_nothing(open_splits, rendered):
    drops(open_splits())
    assert open_splits()[3].choice_counts().tolist() == [1, 2] * 6 + [1]
    rendered.clear()
    splits = open_splits()

    assert drops(splits) == DROPS
    assert splits[3].choice_counts().tolist() == [1, 2] * 6 + [1]
    assert splits[2].kept.failing == 6
    assert not rendered
    assert not any("maker" in vars(split) for split in splits)


def test_a_changed_template_or_row_is_indexed_again(open_splits, rendered):
    drops(open_splits())
    rendered.clear()
    changed = [*TEMPLATES[:3], {"name": "tags", "jinja": "{% if n > 1 %}a ||| b{% endif %}"}]

    assert drops(open_splits(changed)) == [*DROPS[:3], [0, 1]]
    assert list(rendered) == ["tags"]
    assert drops(open_splits(rows=ROWS[1:]))[1] == [2, 7, 12, 17]


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda data: data[:-3], lambda _: zlib.compress(b"odd")]
)
def test_a_damaged_index_is_made_again(open_splits, own_home, damage):
    drops(open_splits())
    files = {path: path.read_bytes() for path in own_home.glob("index/*/*")}
    for path, data in files.items():
        path.write_bytes(damage(data))

    assert drops(open_splits()) == DROPS
    assert len(files) == 4
    assert {path: path.read_bytes() for path in files} == files


def test_a_home_that_cannot_be_written_still_works(open_splits, own_home):
    splits = open_splits()
    (own_home / "index").write_text("in the way, even for root")

    assert drops(splits) == DROPS


def test_the_index_needs_no_vocabulary(open_splits, tmp_path):
    (tmp_path / "broken.model").write_text("not a vocabulary")
    splits = open_splits(toml='vocabulary = "broken.model"\nfit = "sentences"\ninputs_length = 64')

    assert splits[0].task.prompt.fit_length
    assert drops(splits) == DROPS


def test_an_unreadable_row_fails_only_the_templates_that_read_it(open_splits):
    rows = [{"text": "a" * (n != 2), "label": "cow" if n == 2 else "cat"} for n in range(5)]
    templates = [
        {"name": "text", "jinja": "{{ text }} ||| x"},
        {"name": "both", "jinja": "{% if label == 0 %}{{ text }} ||| x{% endif %}"},
    ]
    toml = '[datasets.pets]\nclasses = {label = ["cat", "dog"]}'
    text, both = find_indexes(open_splits(templates, rows, toml))

    assert (text.dropped.tolist(), text.failing) == ([2], None)
    assert (both.dropped.tolist(), both.failing) == ([], 2)


def test_rows_are_left_out_only_for_the_dataset_that_lists_them(open_splits):
    whole = open_splits()[1]
    listed = SimpleNamespace(
        rows=frozenset({0, 3, 19}), fingerprint=whole.rows.fingerprint, digest=""
    )
    task = replace(whole.task, dataset=replace(whole.task.dataset, left_out=listed))

    assert drops([whole, LazySplit(task, "train", whole.rows)]) == [DROPS[1], [0, 3, 8, 13, 18, 19]]


class Sizes(scan.Visitor):
    most_bytes = 25_000

    def visit(self, split, batch):
        return sum(len(row["text"]) for row in batch.values)


def test_long_rows_are_read_a_few_at_a_time(open_splits):
    rows = [{"text": "x" * (10_000 if n < 20 else n % 2)} for n in range(200)]
    visits = scan.ScanJob(open_splits(TEMPLATES[:1], rows), range(200), Sizes()).run()

    assert [row for visit in visits for row in visit.rows] == list(range(200))
    assert max(visit.result for visit in visits) <= 25_000


@pytest.mark.parametrize(("seconds", "workers"), [(0, 1), (2, None)])
def test_only_a_long_scan_goes_on_in_workers(open_splits, monkeypatch, seconds, workers):
    asked, clock = [], itertools.count(0, seconds)
    monkeypatch.setattr(scan, "time", SimpleNamespace(thread_time=clock.__next__))
    monkeypatch.setattr(scan, "LocalRunner", lambda count: asked.append(count) or LocalRunner(2))
    splits = open_splits(TEMPLATES[:2], ROWS * 1000)

    assert drops(splits) == [[], list(range(3, 20_000, 5))]
    assert asked == [workers]


class Targets(scan.Visitor):
    def visit(self, split, batch):
        return split.maker.renderer.render(batch).rows


def test_a_failing_task_stops_no_other(open_splits):
    splits = open_splits()
    found = {
        split.task.prompt.template.name: visit.result
        for split, visit in scan.scan("", splits, Targets(), LocalRunner(1))
    }

    assert "fails on row 6" in str(found.pop("even"))
    assert [len(found[name]) for name in ("all", "bare", "tags")] == [20, 16, 13]


def test_the_index_says_why_each_row_is_dropped(open_splits):
    toml = '[datasets.pets]\nwhere = "n < 9"'
    template = {"name": "t", "jinja": "{% if n %}{{ text }} ||| {{ tags[1] }}{% endif %}"}
    for _ in ("scanned", "saved"):
        [split] = open_splits([template], toml=toml)
        assert {why: rows.tolist() for why, rows in split.kept.dropped_by_reason.items()} == {
            "filtered": list(range(9, 20)),
            "skipped_by_template": [0],
            "empty_input": [3, 8],
            "unlabelled": [1, 4, 6, 7],
        }


def test_the_store_command_lists_and_removes_indexes(open_splits, own_home, cli):
    drops(open_splits())

    assert "4 index files" in cli("store").out
    assert cli("store", "--prune", "--rows", "--json").json["indexes"] == []
    assert len(cli("store", "--prune", "--all", "--json").json["indexes"]) == 4
    assert not list(own_home.glob("index/*/*"))


def test_blank_means_what_strip_removes():
    characters = [chr(n) for n in range(sys.maxunicode + 1) if not 0xD800 <= n <= 0xDFFF]
    visible = pc.match_substring_regex(pa.array(characters), f"[^{WHITE_SPACE}]")

    assert visible.to_pylist() == [not character.isspace() for character in characters]


TEXTS = ["", " ", "\x1c\u3000", "x", "x y", "|", "||", "|||", "||||", "| | |", "x|", "||x", "x||y"]
TEXTS += [
    "|||||",
    "|| ||",
    "%c",
    "{:c}",
    "&#124;" * 3,
    "<NO LABEL>",
    "<no label>",
    "LABEL>",
    "q",
    None,
]
PRINTED = """a; b; s.t; s["t"]; s.items; l; n; missing; l[0]; a[0]; a[1:]; a[::2]; a[-2:]; "x"; " "
"|"; "|||"; none; a ~ b; (a + b); (a * 3); l | join; l | join("|"); l | choice; l | first; a | trim
a | replace(" ", ""); a | replace("|", ""); a | replace("x", "|"); a.split("x")[0]; a | reverse
a.strip("x"); "".join(l); a.replace(" ", ""); ("%c" % 124); (a % 124); a.format(124); a | striptags
l | map("format", 124) | join; l | map("trim") | join; answer_choices[n]; answer_choices[0]; v
answer_choices | join; (6 // n); a if n else b; a.partition("|")[1]; {"split": a.format}.split(124)
l.pop(); a | default("|", true); a.split("|") | join; d; s.k; self"""
PRINTED = [part.strip() for line in PRINTED.splitlines() for part in line.split(";")]
CONDITIONS = ["a", "l", "n", "s", "s.t", "s.k", "f", "missing", "v", "n == 1", "n != -1", "n > 0"]
CONDITIONS += ['a == "x"', 'a != "|||"', 'a == "|||"', "a > 1", "l | length > 1", "a | length == 3"]
CONDITIONS += [
    "f == false",
    "f == 1",
    '"|" in a',
    "0 < n < 2",
    "s.k == 0",
    "l | length",
    "n == none",
]
CHOICES = [
    None,
    None,
    "p ||| q",
    " ||| q",
    "| |||| ||",
    "{{ l | join('|||') }}",
    "{{ a }}|||{{ b }}",
]
CHOICES += ["{{ '|||'.join(l) }}", "{{ l | join('||') }}", "{{ '|||'[:2] }}"]


def random_condition(rng):
    one, other = rng.choices(CONDITIONS, k=2)
    return rng.choice([one, one, f"not {one}", f"{one} and {other}", f"{one} or not {other}"])


def random_body(rng, depth, separators):
    """Jinja that mostly prints `separators` of them."""
    if depth and rng.random() < 0.3:
        one, two, three = (random_body(rng, depth - 1, separators) for _ in range(3))
        other = "{% elif " + random_condition(rng) + " %}" + two
        tail = rng.choice(["", "{% else %}" + three, other, other + "{% else %}" + three])
        return "{% if " + random_condition(rng) + " %}" + one + tail + "{% endif %}"
    parts = [rng.choice(["|||", " ||| ", " ||| "]) for _ in range(separators)]
    for _ in range(rng.randrange(4)):
        printed = "{{ " + rng.choice(PRINTED[:3] if rng.random() < 0.3 else PRINTED) + " }}"
        parts.append(rng.choice([printed, printed, f" {printed} ", printed * 3, " ", "Q"]))
    if rng.random() < 0.15:
        parts.append(rng.choice(["|", "||", "a | b", "|||", "{# #}", "{{- a -}}"]))
    if depth and rng.random() < 0.3:
        inner, name = random_body(rng, depth - 1, int(rng.random() < 0.2)), rng.choice("vva")
        loop = "{% for " + name + " in " + rng.choice("lab") + " %}" + inner + "{% endfor %}"
        assignment = "{% set " + name + " = " + rng.choice(PRINTED) + " %}"
        parts.append(rng.choice([loop, assignment, inner]))
    rng.shuffle(parts)
    return rng.choice(["", "Q "]) + "".join(parts)


def random_table(rng, size):
    def text():
        return rng.choice(TEXTS if rng.random() < 0.6 else ["x", "y z"])

    def row():
        struct = {"t": text(), "k": rng.choice([0, 1]), "items": text()}
        return {
            **{"a": text(), "b": text(), "self": text(), "d": (text() or "").encode()},
            "l": rng.choice([None, *([text() for _ in range(n)] for n in range(4))]),
            "s": None if rng.random() < 0.01 else struct,
            "n": rng.choice([-1, 0, 1, 2, None]),
            "x": rng.choice([0.0, 1.5, float("nan"), None]),
            "f": rng.choice([True, False, None]),
        }

    table = pa.Table.from_pylist([row() for _ in range(size + 3)])
    # Sliced and in two chunks, as rows are read.
    return pa.concat_tables([table[3:20], table[20:]])


def run_of(table):
    """All rows of the table, in its own chunks and with its NaN, which no source would keep."""
    rows = SimpleNamespace(
        columns=table.column_names,
        read=lambda start, stop, columns=table.column_names: table[start:stop].select(columns),
        take=lambda numbers, columns: table.select(columns).take(pa.array(numbers, pa.int64())),
    )
    return RowRun(rows, range(len(table)), frozenset(table.column_names))


TARGETS = ["{{ a }}", "{{ x }}", "{{ l }}", "{{ s.t }}", "{{ answer_choices[n] }}", "<NO {{ a }}"]
TARGETS += ["{{ answer_choices[a] }}", "It is {{ a }}.", "It is {{ answer_choices[n] }}.", "y", "<"]
TARGETS += ["{{ 'y' if f else 'n' }}", "{% if n == 1 %}y{% else %}n{% endif %}", "y{{ (6 // n) }}"]
TARGETS += ["{% if x > 0 %}y{% else %}n{% endif %}", "{% if a %}{{ a }}{% else %}n{% endif %}"]
TARGETS += [
    "{{ l[0] }}",
    "{{ l[1] | upper }}",
    "{{ l | choice }}",
    "{{ a | choice }}",
    "{{ l | join }}",
    "{{ a | trim }}",
]
TARGETS += ["Q{{ a if n else b }}", "{{ l[n] }}", "{% if a != '' %}{{ b }}{% endif %}", "{{ n }}"]
TARGETS += [
    "{{ ['', 'y'] | choice }}",
    "{% if l == [] %}{{ a }}{{ b }}{% endif %}",
]
TARGETS += ["{{ a | upper }}", "{{ answer_choices[n - 1] }}", "{{ answer_choices[x - 1] | lower }}"]
TARGETS += ["{{ 'It is ' ~ a }}", "{{ 'Q' + a + '.' }}"]
TARGETS += ["{{ b }} So {{ a }}", "{{ 'It is %s' % a }}", "{{ a }}: {{ s.t }} {{ l | join }}"]
TARGETS += ["{{ a | trim('x') }}", "{{ l | join(attribute='k') }}", "{{ a | first }}", "{{ a[1] }}"]


@pytest.mark.parametrize("prints_missing", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_the_proof_never_passes_a_row_that_is_dropped(seed, prints_missing):
    rng, proven, dropped = random.Random(seed), 0, 0
    for _ in range(8):
        table = random_table(rng, 120)
        batch = RowBatch(table, range(len(table)), table.column_names)
        run = run_of(table)
        for _ in range(25):
            plain = "Q ||| " + rng.choice(TARGETS)
            jinja = plain if rng.random() < 0.4 else random_body(rng, 2, 1)
            template = Template("t", jinja, rng.choice(CHOICES))
            marks = rng.choice([None, None, (("n", 0),), (("a", "x"), ("f", 1))])
            limit = rng.choice([0, 3, 2048])
            prompt = Prompt(template, answers=Answers(marks), field_limit=limit)
            renderer = Renderer(replace(prompt, prints_missing=prints_missing))
            suspects = ~proven_rows(renderer, run)
            decided = renderer.decide(batch)
            is_dropped = np.isin(batch.numbers, decided.rows + decided.failed, invert=True)

            missed = np.flatnonzero(is_dropped & ~suspects)
            assert not len(missed), (template, marks, batch.values[missed[0]])
            proven += np.count_nonzero(~suspects)
            dropped += np.count_nonzero(is_dropped)
    assert min(proven, dropped) > 1000


@pytest.mark.parametrize(
    ("jinja", "choices", "text"),
    [
        ("Q ||{{ a }}| ||| x", None, ""),
        ("Q |||||| x", None, "x"),
        ("Q {{ a }}{{ a }} ||| x", None, "|x||"),
        ("Q {{ answer_choices[1] ~ answer_choices[1] }} ||| x", "p ||||| ", "x"),
        ("Q {{ answer_choices | join }} ||| x", "{{ '|' }} ||| {{ '||' }}", "x"),
        ("{% set a = '' %}{{ a }} ||| x", None, "x"),
        ("{% set a = '' %}{% if a %}Q ||| x{% endif %}", None, "x"),
        ("{{ a }} ||| x", None, "\x1c\u3000"),
    ],
)
def test_a_row_that_is_dropped_in_a_rare_way_is_a_suspect(jinja, choices, text):
    table, renderer = pa.table({"a": [text, "y"]}), Renderer(Prompt(Template("t", jinja, choices)))

    assert renderer.render(RowBatch(table[:1], [0], ["a"])).dropped
    assert not proven_rows(renderer, run_of(table))[0]


def render_in_full(split, numbers):
    """The rows that `render` drops, and the choice count of each other one."""
    try:
        made = split.maker.renderer.render(
            read_batch(split.rows, numbers, split.maker.renderer.names)
        )
    except (TemplateError, SourceError):
        if len(numbers) == 1:
            return [], [1]
        parts = [render_in_full(split, [number]) for number in numbers]
        return [n for part in parts for n in part[0]], [n for part in parts for n in part[1]]
    return sorted({*numbers} - {*made.rows}), list(map(len, made.choices))


def real_splits(experiment, whole):
    by_source = defaultdict(list)
    for task in experiment.tasks.values():
        if not task.score_eval and task.dataset.source.is_on_this_machine("train"):
            by_source[task.dataset.source].append(task)
    for source, tasks in by_source.items():
        for name in list(source.splits())[: None if whole else 1]:
            rows = source.open(name)
            yield [LazySplit(task, name, rows) for task in tasks[:: 1 if whole else 4]]


@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.long)])
def test_the_index_equals_a_full_render_of_real_datasets(real, whole):
    compared = dropped_rows = 0
    for splits in real_splits(real("d4"), whole):
        count = len(splits[0].rows)
        numbers = sorted(random.Random(0).sample(range(count), count if whole else min(40, count)))
        for split, kept in zip(splits, find_indexes(splits), strict=True):
            dropped, counts = render_in_full(split, numbers)
            assert np.intersect1d(kept.dropped, numbers).tolist() == dropped, split.task.name
            if len(numbers) == count and split.task.prompt.has_choices and kept.failing is None:
                assert split.choice_counts().tolist() == counts, split.task.name
            compared, dropped_rows = compared + 1, dropped_rows + len(dropped)
    assert compared > 100
    assert dropped_rows > 100
