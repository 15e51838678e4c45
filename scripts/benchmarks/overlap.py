"""Measures the searches for overlap. Give one or more of these words:

hashing     Rows per CPU-second of the hash that leaves whole copies out.
inside      Benchmark questions put into chats, and alarms on unrelated text.
calibrate   False alarms of the search for rephrased rows, on development data alone.
rephrased   That search on its two test sets.
repeats     Planted pairs, beside datatrove if DATATROVE_PYTHON names a Python that has it.
scale=N     `promptmix check` on N rows.

The thresholds were fixed before any test set was read. Those of `inside` were tried on the
validation rows of ARC-Challenge and CoS-E.

The form of the rephrased score was chosen on MRPC's training pairs,
and on 40 model-written rephrasings of GSM8K training questions. Its thresholds are round numbers at
which `calibrate` gives about 0.65% false alarms. That takes each fifth of GSM8K's training
questions as a benchmark, and the others as training rows.

The first run of GSM8K's test gave 92.6% by words and 98.0% with the model. After it, other data led
to guards for small benchmarks, for rows that fill in a form, and on lengths. And the model, which
was too slow, now judges scores up to 0.8 and not 0.9, since `calibrate` gave the same alarms.
"""

import json
import os
import random
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import PROMPTMIX, measure, real_datasets

import promptmix
from promptmix.checks.overlap.embeddings import model_folder
from promptmix.checks.overlap.losses import rows_to_leave_out
from promptmix.checks.overlap.search import find_overlap
from promptmix.examples.exclusions import COPIES, excluded_rows
from promptmix.system.jobs import LocalRunner

Row = dict[str, Any]
WRAPPERS = ("{}", "Quick question: {}", "Please help with my homework.\n\n{}\n\nThanks a lot!")


def real(name: str) -> list[Row]:
    return list(pq.read_table(real_datasets() / f"{name}.parquet").to_pylist())


def gsm8k(name: str) -> list[Row]:
    lines = (real_datasets().parent / f"contamination/gsm8k_{name}.jsonl").read_text().splitlines()
    return list(map(json.loads, lines))


def chat(*texts: str) -> Row:
    roles = ("user", "assistant") * len(texts)
    return {"messages": [{"role": r, "content": x} for r, x in zip(roles, texts, strict=False)]}


def exam(rows: list[Row], jinja: str) -> Row:
    templates = [{"name": "ask", "jinja": jinja}]
    return {"source": {"test": rows}, "groups": ["eval"], "templates": templates}


def search(kinds: list[str], **datasets: Row) -> tuple[dict[str, frozenset[int]], float, str]:
    """The rows found in each dataset, the CPU time, and the method."""
    experiment = promptmix.load({"datasets": datasets})
    start = time.process_time()
    overlap = find_overlap(experiment, list(datasets), LocalRunner(1), kinds)
    found = {name: each.rows for name, each in rows_to_leave_out(overlap).items()}
    return dict.fromkeys(datasets, frozenset()) | found, time.process_time() - start, overlap.method


def hashing() -> None:
    for script, words in (("English", "what is the river of"), ("Russian", "какая это река из")):
        rows = pa.table(
            {
                "q": [f"{words} number {n}, {words}?" for n in range(10**6)],
                "a": [f"{words[:7]} {n % 977}" for n in range(10**6)],
            }
        )
        table = exam([], "{{ q }} ||| {{ a }}") | {"groups": ["train"]}
        table["source"] = {"train": rows, "test": rows.take(list(range(0, 10**6, 1000)))}
        [dataset] = promptmix.load({"datasets": {"d": table}}).datasets
        opened = dataset.source.open("train")
        start = time.process_time()
        copies = excluded_rows(dataset, "train", opened)[COPIES]
        rate = len(rows) / (time.process_time() - start)
        print(f"{script}: {len(copies):,} copies, {rate:,.0f} rows per CPU-second")


def inside() -> None:
    unrelated = [row["text"] for name in ("ag_news/test", "imdb/train") for row in real(name)]
    unrelated += [row["passage"] for row in real("super_glue/boolq/validation")]
    chats = [chat(text, "Noted.") for text in unrelated]
    chats += [chat(row["question"], row["answer"]) for row in gsm8k("train")]
    chats += [chat("\n".join(x["dialogue"]), x["answer"]) for x in real("dream/train")]
    chats += [chat(row["text"], "I do not know.") for row in real("trec/train")]
    benchmarks = {
        "ARC-Challenge (development)": ("ai2_arc/ARC-Challenge", "question", "choices.text"),
        "CoS-E (development)": ("cos_e/v1.11", "question", "choices"),
        "OpenBookQA": ("openbookqa/main", "question_stem", "choices.text"),
        "ARC-Easy": ("ai2_arc/ARC-Easy", "question", "choices.text"),
    }
    for title, (name, question, options) in benchmarks.items():
        if os.environ.get("DEVELOPMENT") and "development" not in title:
            continue
        rows, planted = real(f"{name}/validation"), []
        for number, row in enumerate(rows):
            texts = row["choices"]["text"] if "." in options else row["choices"]
            listed = (f"{mark}. {text}" for mark, text in zip("ABCDE", texts, strict=False))
            asked = WRAPPERS[number % 3].format("\n".join([row[question], *listed]))
            planted.append(chat(*["Hello", "Hello, how can I help?"] * (number % 2), asked, "B"))
        found, *_ = search(
            ["copies"],
            planted={"source": planted, "shape": "messages"},
            others={"source": chats, "shape": "messages"},
            exam=exam(rows, f"{{{{ {question} }}}} {{{{ {options} }}}} ||| ?"),
        )
        print(
            f"{title}: {len(found['planted']):,} of {len(rows):,} found; "
            f"{len(found['others'])} alarms in {len(chats):,} unrelated chats"
        )


def _rephrased(title: str, questions: list[str], copies: list[str], others: list[Row]) -> None:
    copies = [text for text in copies if text.strip()]
    for model in ("none", ""):
        os.environ["PROMPTMIX_EMBEDDINGS"] = model
        model_folder()  # The download is not timed.
        found, seconds, method = search(
            ["copies", "rephrased"],
            chat={
                "source": [*(chat(text, "Done.") for text in copies), *others],
                "shape": "messages",
            },
            exam=exam([{"q": text} for text in questions], "{{ q }} ||| ?"),
        )
        hits = sum(row < len(copies) for row in found["chat"])
        alarms, rate = len(found["chat"]) - hits, (len(copies) + len(others)) / seconds
        recall = f"{hits} of {len(copies)} found ({hits / len(copies):.1%}), " if copies else ""
        print(
            f"{title}, by {method}: {recall}{alarms} of {len(others):,} false alarms "
            f"({alarms / len(others):.2%}), {rate:,.0f} rows per CPU-second"
        )


def calibrate() -> None:
    rows = gsm8k("train")
    for fold in range(5):
        others = [chat(*x.values()) for n, x in enumerate(rows) if n % 5 != fold]
        _rephrased(f"Fold {fold}", [row["question"] for row in rows[fold::5]][:660], [], others)


def rephrased() -> None:
    questions, copies = [x["question"] for x in gsm8k("test")], gsm8k("test_rephrased")
    others = [chat(row["question"], row["answer"]) for row in gsm8k("train")]
    _rephrased("GSM8K", questions, [row["text"] for row in copies], others)
    # News sentences. The pairs that are no benchmark's give the unrelated rows.
    rows = real("glue/mrpc/test")
    pairs = [
        row for row in rows if row["label"] == 1 and not any(map(str.isdigit, row["sentence1"]))
    ]
    pairs = pairs[:400]
    used = {row[key] for row in pairs for key in ("sentence1", "sentence2")}
    rest = (row for row in rows if not used & {row["sentence1"], row["sentence2"]})
    questions, texts = ([row[key] for row in pairs] for key in ("sentence1", "sentence2"))
    _rephrased(
        "MRPC without digits", questions, texts, [chat(x["sentence1"], "Done.") for x in rest]
    )


def _jaccard(one: str, other: str) -> float:
    first, second = (
        {tuple(words[at : at + 5]) for at in range(max(1, len(words) - 4))}
        for words in (one.lower().split(), other.lower().split())
    )
    return len(first & second) / len(first | second)


def _changed(text: str, draw: random.Random) -> str:
    """With as many words replaced as leave a Jaccard similarity of 0.8."""
    words = text.split()
    while _jaccard(text, changed := " ".join(words)) >= 0.8:
        last, words[draw.randrange(len(words))] = changed, f"other{draw.randrange(99)}"
    return last


def repeats() -> None:
    pairs = [(row["question"], row["answer"]) for row in gsm8k("train")]
    pairs += [(row["document"], row["summary"]) for row in real("gigaword/train")]
    pairs += [(row["text"], str(row["label"])) for row in real("imdb/train")]
    draw = random.Random(0)
    originals = draw.sample(pairs, 2000)
    planted = [
        (_changed(prompt, draw).upper(), _changed(answer, draw)) for prompt, answer in originals
    ]
    other_answers = [
        (prompt, f"Another answer, number {n}.") for n, (prompt, _) in enumerate(originals)
    ]
    second = [
        {"instruction": prompt, "output": answer} for prompt, answer in planted + other_answers
    ]
    found, seconds, _ = search(
        ["repeats"],
        first={"source": [chat(*pair) for pair in pairs], "shape": "messages"},
        second={"source": second, "shape": "alpaca"},
    )
    hits, count = sum(row < len(planted) for row in found["second"]), len(pairs) + len(second)
    print(
        f"promptmix: {hits:,} of {len(planted):,} planted pairs, {len(found['second']) - hits} "
        f"rows with another answer, {count / seconds:,.0f} rows per CPU-second"
    )
    if python := os.environ.get("DATATROVE_PYTHON"):
        with tempfile.TemporaryDirectory() as folder:
            documents = enumerate(pairs + planted + other_answers)
            lines = (json.dumps({"id": str(n), "text": "\n".join(x)}) for n, x in documents)
            Path(folder, "rows.jsonl").write_text("\n".join(lines))
            script = Path(__file__).with_name("baselines") / "datatrove_minhash.py"
            for words, (seconds, ids) in json.loads(
                measure([python, script, folder]).output
            ).items():
                places = np.array(ids) - len(pairs)
                print(
                    f"datatrove, {words}: {((places >= 0) & (places < len(planted))).sum():,} "
                    f"planted pairs, {(places >= len(planted)).sum()} rows with another answer, "
                    f"{count / seconds:,.0f} rows per CPU-second"
                )


def _drawn_rows(count: int, questions: list[str]) -> Iterator[pa.RecordBatch]:
    """Words drawn as often as news has them. 1 in 100 repeats, and 1 in 10,000 holds a question."""
    words = np.array(" ".join(row["document"] for row in real("gigaword/train")).split(), object)
    draw = np.random.default_rng(0)
    for start in range(0, count, 10_000):
        prompts, answers = ([*map(" ".join, draw.choice(words, (10_000, n)))] for n in (24, 8))
        prompts[-100:], answers[-100:] = prompts[:100], answers[:100]
        prompts[5000] = f"Solve this. {questions[start // 10_000 % len(questions)]}"
        yield pa.record_batch({"prompt": prompts, "completion": answers})


def scale(count: int) -> None:
    benchmark = real_datasets().parent / "contamination/gsm8k_test.jsonl"
    schema = pa.schema({"prompt": pa.string(), "completion": pa.string()})
    with tempfile.TemporaryDirectory() as name:
        with pq.ParquetWriter((folder := Path(name)) / "rows.parquet", schema) as writer:
            for batch in _drawn_rows(count, [row["question"] for row in gsm8k("test")]):
                writer.write_batch(batch)
        (folder / "e.toml").write_text('[datasets.rows]\nsource = "rows.parquet"\nshape = "pairs"')
        command = ["check", "-e", folder / "e.toml", "--against", benchmark, "--workers", 1]
        used = measure([*PROMPTMIX, *command, "--json"], exit_codes=(0, 1))
    found = {each["search"]: each["rows"] for each in json.loads(used.output)["overlap"]}
    print(f"{count:,} rows: {used.cpu:,.0f} CPU-seconds, {used.peak_mb:,.0f} MB at most, {found}")


def main(words: Iterable[str]) -> None:
    parts = {each.__name__: each for each in (hashing, inside, calibrate, rephrased, repeats)}
    for word in words:
        with tempfile.TemporaryDirectory() as home:
            os.environ["PROMPTMIX_HOME"] = home
            scale(int(word[6:])) if word.startswith("scale=") else parts[word]()


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
