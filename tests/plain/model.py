"""A slow, obvious model of promptmix: one example at a time, with none of its code."""

import hashlib
import json
import re
import struct
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field

import jinja2
import sentencepiece

NO_LOSS = -100
_JINJA = jinja2.Environment(finalize=lambda value: "" if value is None else value)


@dataclass(frozen=True)
class Template:
    name: str
    input: str
    # The column that holds the target, or the position of one of `choices`.
    target: str
    choices: tuple[str, ...] = ()
    condition: str = "true"
    # A column whose text comes before the answer in the target.
    reason: str | None = None
    # Whether `{{ options }}` shuffles the choices under letters, and the target is a letter.
    lettered: bool = False


@dataclass(frozen=True)
class Dataset:
    name: str
    rows: list[dict]
    templates: list[Template]
    where: str = "true"
    validation: list[dict] = field(default_factory=list)

    def words(self, row):
        """The row's texts and printed numbers, in the columns that the templates read."""
        names = {name for t in self.templates for name in re.findall(r"{{ (\w+) }}", t.input)}
        names |= {name for t in self.templates if not t.choices for name in (t.target, t.reason)}
        texts = (str(row[name]) for name in names if row.get(name) is not None)
        return tuple(sorted(" ".join(re.findall(r"\w+", text.lower())) for text in texts))


class Task:
    def __init__(self, dataset, template, evaluated):
        self.name, self.dataset = f"{dataset.name}_{template.name}", dataset
        self._template, self._input = template, _JINJA.from_string(template.input)
        passes = _JINJA.compile_expression(f"({dataset.where}) and ({template.condition})")
        self.kept = [
            number
            for number, row in enumerate(dataset.rows)
            if passes(row)
            and None not in (row[template.target], row.get(template.reason, ""))
            and dataset.words(row) not in evaluated
        ]

    def text(self, number, **changes):
        """The input and the target of a row."""
        row, template = self.dataset.rows[number] | changes, self._template
        target = row[template.target]
        target = template.choices[target] if template.choices else str(target)
        if template.lettered:
            letters = dict(zip(self._shuffled(number), "ABC", strict=True))
            row["options"] = "\n".join(f"{letter}. {text}" for text, letter in letters.items())
            target = letters[target]
        if template.reason:
            target = f"{row[template.reason]} So {target}"
        return self._input.render(row).strip(), target.strip()

    def _shuffled(self, number):
        """Each choice gets 8 bytes of one hash of the seed, the task and the row."""
        key = json.dumps(["options", 0, self.dataset.name, None, None, self._template.name])
        draws = struct.unpack("<3Q", hashlib.shake_128(f"{key}{number} 0".encode()).digest(24))
        return [choice for _, choice in sorted(zip(draws, self._template.choices, strict=True))]

    def example(self, number, tokens, fits=lambda example: True):
        """The row's ids. While they do not fit, its `text` loses its last word."""
        if fits(whole := tokens.encode(*self.text(number))):
            return whole
        words = self.dataset.rows[number]["text"].split(" ")

        def with_words(count):
            return tokens.encode(*self.text(number, text=" ".join(words[:count])))

        too_many = bisect_right(range(len(words)), False, key=lambda n: not fits(with_words(n)))
        return with_words(too_many - 1)


def tasks_of(datasets):
    evaluated = {dataset.words(row) for dataset in datasets for row in dataset.validation}
    evaluated = {texts for texts in evaluated if len(" ".join(texts).split()) >= 4}
    return [Task(each, template, evaluated) for each in datasets for template in each.templates]


def task_shares(tasks):
    """A dataset weighs as much as the rows that any of its tasks keeps. Its tasks weigh alike."""
    weights = {}
    for task in tasks:
        siblings = [other for other in tasks if other.dataset is task.dataset]
        weights[task.name] = len({row for other in siblings for row in other.kept}) / len(siblings)
    return {name: weight / sum(weights.values()) for name, weight in weights.items()}


def dataset_amounts(size, shares, weights, limits):
    """What each dataset gives of `size`. Those without a share divide the rest by their weights."""
    rest = [name for name in weights if name not in shares]
    keys = shares | ({"the rest": 1 - sum(shares.values())} if rest else {})
    amounts = _pour(size, keys, limits | {"the rest": sum(limits[name] for name in rest)})
    return amounts | _pour(amounts.pop("the rest", 0), {n: weights[n] for n in rest}, limits)


def _pour(size, weights, limits):
    """In small steps, each divided among those that are not yet full."""
    given = dict.fromkeys(weights, 0)
    for _ in range(2000):
        taking = {name: x for name, x in weights.items() if x and given[name] < limits[name]}
        for name, weight in taking.items():
            given[name] += size / 2000 * weight / sum(taking.values())
    return given


def longest_wait(order, kept):
    """How many places after some row's next epoch began the last row of this epoch came.

    `order` has each place in the mixture at which a task gave a row, with that row.
    """
    seen, began, finished, wait = Counter(), {}, Counter(), 0
    for place, row in order:
        seen[row] += 1
        began.setdefault(seen[row], place)
        finished[seen[row]] += 1
        wait = max(wait, place - began.get(seen[row] + 1, place))
    # An epoch that never ended has waited until now.
    unfinished = [epoch for epoch in began if epoch > 1 and finished[epoch - 1] < len(kept)]
    return max([wait, *(order[-1][0] - began[epoch] for epoch in unfinished)])


class SentencePieceTokens:
    """An example is its inputs, and its targets with EOS."""

    def __init__(self, path):
        self._processor = sentencepiece.SentencePieceProcessor(str(path))
        self.decode = self._processor.decode

    def encode(self, input, target):
        encode, eos = self._processor.encode, self._processor.eos_id()
        return encode(input), [*encode(target), eos]


class CausalTokens:
    """An example is its ids, and their labels."""

    def __init__(self, folder, prompt_format):
        from transformers import AutoTokenizer

        self._tokenizer, self._is_chat = (
            AutoTokenizer.from_pretrained(folder),
            prompt_format == "chat",
        )
        self.decode = self._tokenizer.decode

    def encode(self, input, target):
        tokenizer = self._tokenizer
        if self._is_chat:
            turns = [{"role": "user", "content": input}, {"role": "assistant", "content": target}]
            prompt = tokenizer.apply_chat_template(turns[:1], add_generation_prompt=True)
            prompt, ids = prompt["input_ids"], tokenizer.apply_chat_template(turns)["input_ids"]
        else:
            prompt = tokenizer.encode(input)
            ids = [*tokenizer.encode(f"{input} {target}"), tokenizer.eos_token_id]
        assert ids[: len(prompt)] == prompt
        # The model stops at its end token, so nothing after that is trained.
        stop = ids.index(tokenizer.eos_token_id, len(prompt)) + 1
        return ids, [id if len(prompt) <= at < stop else NO_LOSS for at, id in enumerate(ids)]
