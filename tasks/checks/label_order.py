"""The finding `label-order`: a template gives a class an answer that contradicts its name.

It needs class names, and targets that are the template's own words. The names come from the source,
from `classes`, from booleans, or from a text column that the template does not print and that has
up to 256 short values. Each class is compared with the target that its rows got, so a template that
maps labels itself is judged by the result. Case and the synonyms in `data/label_words.toml` do not
matter.

- Error: two or more classes get each other's names.
- The question names one of two classes, and that class gets "no". Or the classes are yes and no,
  or true and false, and each gets the opposite word. It is an error if the template asks "Is this
  X?" for the class or the column, or adds no question of its own. Otherwise it is a warning.
- For natural language inference, answers stand for classes as that file says. It is an error if
  another class gets the neutral answer. It is a warning if Yes and No are swapped and the question
  does not ask for a contradiction.
- Two answers may be swapped if the template has a negation, such as "not" or "opposite".
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

import pyarrow as pa

from ..prompts.jinja.labels import NUMBER
from ..prompts.rows import match_columns
from ..sources.arrow.types import is_text
from ..system.settings import packaged_table
from .batch import Batch
from .checked_split import CheckedSplit, Tally
from .columns import first_rows
from .findings import Finding, Severity

_WORDS = packaged_table("label_words.toml")
_CANONICAL = {word: name for name, words in _WORDS["synonyms"].items() for word in words}
_NEGATION = re.compile(
    r"(?<!\bor )\b(not|never|cannot|opposite|reverse|wrong|incorrect|untrue)\b|n['\u2019]t\b", re.I
)
_YES_NO = {"yes", "no"}
# The class of natural language inference that each usual answer stands for.
_INFERENCE = {word: name for name, words in _WORDS["inference"].items() for word in words}
_NOT_ENTAILED = {"contradiction", "not entailment", "non entailment"}
_ASKS_FOR_CONTRADICTION = re.compile(r"contradict|conflict|inconsisten|disagree|refute|false", re.I)


def measure_classes(batch: Batch) -> None:
    """Tallies which fixed choice each class gets."""
    if not (fixed := batch.task.prompt.written_choices or batch.reads.literals):
        return
    rows = batch.split.rows
    columns = match_columns(batch.names, rows.columns)
    for name in batch.names:
        values, classes = batch.values[name], dict[object, str]()
        if pa.types.is_integer(values.type):
            classes.update(enumerate(rows.class_names.get(columns[name], ())))
        elif pa.types.is_boolean(values.type) and name not in batch.reads.in_input:
            classes = {False: "False", True: "True"}
        # A printed text column is part of the question ("What is the opposite of good?"), so it
        # is not a label.
        elif is_text(values.type) and name not in batch.reads.printed:
            # A number stored as text may be a position among the choices, and so names no class.
            texts = first_rows(rows, columns[name])
            classes = {text: text for text in texts if not re.fullmatch(NUMBER, text)}
        labels = values.take(batch.positions).to_pylist() if classes else []
        made, targets = batch.rendered, batch.rendered.targets
        if batch.task.prompt.template.answer == "mark":
            listed = zip(made.option_texts, made.gold, strict=True)
            targets = [texts[gold[0]] if gold else "" for texts, gold in listed]
        pairs = list(zip(labels, targets, strict=False))
        for (label, target), count in Counter(pairs).items():
            if label in classes and target in fixed:
                first = pairs.index((label, target))
                tally = Tally(count, int(batch.rows[first]), batch.excerpt(first))
                batch.stats.labels[name, classes[label], target].add(tally)


def label_order(checked: CheckedSplit) -> Iterator[Finding]:
    by_column = defaultdict[str, dict[tuple[str, str], Tally]](dict)
    for (column, name, choice), tally in sorted(checked.stats.labels.items()):
        by_column[column][name, choice] = tally
    for column, pairs in by_column.items():
        answers = dict(pairs.keys())
        if len(answers) < len(pairs):
            continue  # The answer depends on more than this column.
        severity, wrong = _contradicted(answers, checked.reads.shown_wording, column)
        declared = match_columns([column], tuple(checked.rows.class_names))
        # In a column not declared as classes, finer values may share an answer: "very good" may get
        # "good" if "good" gets it too.
        own = {answer for name, answer in answers.items() if _meaning(name) == _meaning(answer)}
        if wrong and (declared or any(answers[name] not in own for name in wrong)):
            total = Tally()
            for name in wrong:
                total.add(pairs[name, answers[name]])
            told = ", ".join(f"{name!r} gets {answers[name]!r}" for name in wrong[:4])
            share = checked.share(total.count)
            message = f"{share} contradict the class names of {column!r}: {told}."
            kind = "label-order/declared" if declared else "label-order"
            yield checked.finding(kind, message, total.example, total.count, severity)


def _contradicted(answers: dict[str, str], wording: str, column: str) -> tuple[Severity, list[str]]:
    """The severity, and the classes that get a wrong answer.

    The right yes or no depends on the question, so a wrong one is an error only if that is plain.
    """
    names = {name: _meaning(name) for name in answers}
    said = {name: _meaning(answer) for name, answer in answers.items()}
    classes = set(names.values())
    of_inference = classes <= {*_NOT_ENTAILED, *_INFERENCE.values()}
    if of_inference and _INFERENCE.keys() >= set(said.values()):
        severity, wrong = _contradicted_inference(answers, wording)
        if wrong:
            return severity, wrong
    # A negated question may rightly swap two answers, but cannot explain a mix-up of more.
    if len(classes) < 2 or (len(set(said.values())) == 2 and _NEGATION.search(wording)):
        return "note", []
    if set(said.values()) != _YES_NO:
        wrong = [name for name in answers if said[name] in classes - {names[name]}]
        return "error", wrong if len(wrong) > 1 else []

    asked = _meaning(wording)
    if classes == _YES_NO:
        # "Is it false?" reverses the answers; "true or false?" does not.
        if " no " in f" {asked} " and " yes " not in f" {asked} ":
            return "note", []
        is_plain = set(asked.split()) <= {*_WORDS["neutral_words"]} or _asks_whether(asked, column)
        wrong = [name for name in answers if said[name] != names[name]]
        return "error" if is_plain else "warning", wrong
    mentioned = [name for name in answers if f" {names[name]} " in f" {asked} "]
    if len(answers) == 2 and len(mentioned) == 1 and said[mentioned[0]] == "no":
        return "error" if _asks_whether(asked, mentioned[0]) else "warning", list(answers)
    return "note", []


def _asks_whether(asked: str, name: str) -> bool:
    """As "Is this message spam?" does for `spam` or `is_spam`, and "Is it free of spam?" not."""
    quality = re.escape(_meaning(name).removeprefix("is "))
    return bool(
        re.search(rf"\b(is|are|was)( it| this| that| th(is|e) \w+)?( an?)? {quality}\b", asked)
    )


def _contradicted_inference(answers: dict[str, str], wording: str) -> tuple[Severity, list[str]]:
    meant = {_meaning(name): _INFERENCE[_meaning(answer)] for name, answer in answers.items()}
    wrong = [name for name in answers if meant[_meaning(name)] != _meaning(name)]
    # However the question is put, "maybe" belongs to the neutral class.
    if "neutral" in meant.values() and meant.get("neutral", "neutral") != "neutral":
        return "error", wrong
    # A list of the answers, such as "true, false or neither", does not reverse the question.
    listed = re.compile("|".join(rf"\b{re.escape(text)}\b" for text in answers.values()), re.I)
    if len({word.casefold() for word in listed.findall(wording)}) > 1:
        wording = listed.sub("", wording)
    is_reversed = _NEGATION.search(wording) or _ASKS_FOR_CONTRADICTION.search(wording)
    swapped = meant.get("entailment") == "contradiction" and any(
        meant.get(name) == "entailment" for name in _NOT_ENTAILED
    )
    return "warning", wrong if swapped and not is_reversed else []


def _meaning(text: str) -> str:
    words = re.findall(r"[^\W_]+|[+-](?!\w)|(?<!\w)-(?=\d)", text.casefold())
    return " ".join(_CANONICAL.get(word, word) for word in words)
