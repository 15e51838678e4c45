"""All that opens what users stored with earlier releases."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

from . import log
from .checksums import checksum
from .errors import EvaluationError, SourceError, TemplateError, first_few, option

if TYPE_CHECKING:
    from pathlib import Path

    import numpy as np

    from ..evaluation.metrics.scoring import Scoring
    from ..evaluation.results import Answer, Pool
    from ..evaluation.saved.results_file import ResultsFile
    from ..evaluation.split import EvalSplit
    from ..experiment.specs import Experiment, TaskSpec
    from ..mixing.blocks import BlockReader
    from ..mixing.order import MixtureOrder
    from ..mixing.reader import Reader
    from ..sources import Rows
    from ..sources.arrow.file import ArrowFile

_Spec = TypeVar("_Spec", "Experiment", "TaskSpec")

# Defaults

# What 0.2.0 and 0.3.0 did where an experiment's files say nothing.
OLD_DEFAULTS: dict[str, Any] = {
    "field_limit": 2048,
    "missing": "print",
    "integer_labels": "positions",
    "cut": "end",
    "gate": False,
    "evaluation_copies": "keep",
    "rate": "t0",
    "glob_rate": "examples",
    "count_rows": "all",
    "wrong_prompts": "keep",
}
# The field of `Prompt` that each of those sets, and its old value.
_OLD_PROMPT: dict[str, tuple[str, Any]] = {
    "field_limit": ("field_limit", OLD_DEFAULTS["field_limit"]),
    "missing": ("prints_missing", True),
    "integer_labels": ("labels_are_positions", True),
    "cut": ("cuts_end", True),
}

# Findings that a new default made needless. An `[accept]` table may still name them.
RETIRED_CODES = ("label-as-position",)
# The parts of a recipe that decide the text, and the rows.
_TEXT_PARTS = frozenset({"template", "seed", "settings", "data"})


def with_old_defaults(spec: _Spec, keys: Collection[str] = tuple(OLD_DEFAULTS)) -> _Spec:
    """The spec as 0.3.0 read the same files. With `keys`, only those defaults are put back."""
    from ..experiment.files import ExperimentFiles
    from ..experiment.loading import build
    from ..experiment.specs import TaskSpec

    if not isinstance(spec, TaskSpec):
        if not spec.argument:  # Earlier releases took no dict.
            return spec
        old = build(ExperimentFiles.read(spec.argument, {key: OLD_DEFAULTS[key] for key in keys}))
        return old.with_changes(vocabulary=spec.vocabulary, model=spec.model)
    unset = spec.dataset.defaulted.intersection(keys)
    if spec.prompt.shape:  # A shape's fields were never cut.
        unset -= {"field_limit"}
    prompt = replace(spec.prompt, **dict(_OLD_PROMPT[key] for key in unset & _OLD_PROMPT.keys()))
    dataset = replace(spec.dataset, gated=False) if "gate" in unset else spec.dataset
    dataset = replace(dataset, evaluation=None) if "evaluation_copies" in unset else dataset
    return replace(spec, prompt=prompt, dataset=dataset)


def changed_defaults(
    task: TaskSpec, split: str, *, keep_unlabelled: bool = False
) -> dict[str, str]:
    """The new defaults that may change a split's text, each with the line that undoes it.

    If its rows are on this machine, only those that do. `cut` never does: stored text is uncut.
    """
    keys = [
        x for x in _OLD_PROMPT if x != "cut" and with_old_defaults(task, [x]).prompt != task.prompt
    ]
    keys += ["evaluation_copies"] * _drops_copies(task, split)
    if keys and task.dataset.source.is_on_this_machine(split):
        keys = _keys_that_change_text(task.base, split, keys, keep_unlabelled)
    return {key: f"{key} = {json.dumps(OLD_DEFAULTS[key])}" for key in keys}


def _drops_copies(task: TaskSpec, split: str) -> bool:
    """Whether the default of `evaluation_copies` is known to take rows from the task."""
    from ..examples.exclusions import COPIES, excluded_rows

    dataset, reads_train = task.dataset, split == "train" or task.prompt.shots
    if "evaluation_copies" not in dataset.defaulted or not dataset.evaluation:
        return False
    with suppress(SourceError):
        if reads_train and dataset.source.is_on_this_machine("train"):
            return COPIES in excluded_rows(dataset, "train", dataset.source.open("train"))
    return False


def stale_parts(
    task: TaskSpec,
    split: str,
    recorded: Mapping[str, object],
    parts_of: Callable[[TaskSpec], Mapping[str, object]],
    *,
    keep_unlabelled: bool = False,
) -> list[str]:
    """Names what has changed since a split was stored. It is current if there is nothing.

    `parts_of` gives a task's digests, as `recorded` has them. What was made under the old defaults
    stays current if the new ones give the same text.
    """

    def differences(spec: TaskSpec) -> list[str]:
        parts = parts_of(spec)
        return [name for name in {**parts, **recorded} if parts.get(name) != recorded.get(name)]

    if not (changed := differences(task)) or (old := with_old_defaults(task)) == task:
        return changed
    if _TEXT_PARTS.intersection(others := differences(old)):
        return min(changed, others, key=len)
    defaults = changed_defaults(task, split, keep_unlabelled=keep_unlabelled)
    return [f"default of {key} (it was {line})" for key, line in defaults.items()] + others


def _keys_that_change_text(
    task: TaskSpec, split: str, keys: list[str], keep_unlabelled: bool
) -> list[str]:
    """Renders the split under the old defaults and the new. The answer is saved in the home."""
    from ..examples.fingerprints import recipe
    from ..examples.lazy import LazySplit
    from ..examples.text import text_schema
    from .home_cache import cached, record_path
    from .progress import progress

    def reader(undone: list[str]) -> LazySplit:
        return LazySplit(with_old_defaults(task, undone), split, keep_unlabelled=keep_unlabelled)

    def same(one: LazySplit, other: LazySplit, rows: range) -> bool:
        columns = text_schema(task.prompt).names
        try:
            return bool(one.text_of(rows, columns).table == other.text_of(rows, columns).table)
        except TemplateError:
            return False

    def compare() -> list[str]:
        with progress(f"Comparing {task.name} with what 0.3.0 made", len(new.rows)) as advance:
            for rows in new.growing_batches(range(len(new.rows))):
                if not same(old, new, rows):
                    return [key for key in keys if not same(reader([key]), new, rows)] or keys
                advance(len(rows))
        return []

    old, new = reader(keys), reader([])
    both = [(recipe(each.task, text_only=True), each.data_fingerprint) for each in (old, new)]
    path = record_path("defaults", both, keep_unlabelled)
    return cached(path, compare)


# Checkpoints and states of streams, in format 1

# A checkpoint of 0.2.0 has no list of its files.
FILES_OF_AN_OLD_CHECKPOINT = (
    *("config.json", "generation_config.json", "model.safetensors", "optimizer.pt"),
    *("tokenizer.json", "tokenizer_config.json", "training.json"),
    *("vocabulary.json", "vocabulary.model"),
)


def upgrade_checkpoint(record: dict[str, Any]) -> dict[str, Any]:
    """The record in the present layout, with a stream's state in the old one."""
    if record["format"] == 1:
        # Its recipe holds the stream's settings, and is checked by itself.
        stream = {"format": 1, "step": record["step"], "tasks": record["origin"]["tasks"]}
        return record | {"format": 2, "stream": stream | {"settings": None}}
    return record


def upgrade_stream_state(state: Mapping[str, Any], stream: Reader) -> dict[str, Any]:
    """The state from which `stream` goes on. Raises for any change but that of the release."""
    from ..mixing.saved_position import check_state

    old = stream.over(old_order(stream.order, state.get("tasks", {})))
    then, settings = old.state_dict(consumed=0), state.get("settings", {})
    settings = dict(then["settings"] if settings is None else settings)
    if settings.get(key := "the packing's version") == 1:
        settings[key] = then["settings"].get(key)
    unit = "step" if "step" in then else "position"
    needed = {key: then[key] for key in (unit, "settings", "tasks")}
    check_state({**state, "settings": settings}, needed, allow_change=False)
    return state_of_release(old, stream, state[unit])


def old_order(order: MixtureOrder, recorded_tasks: Mapping[str, Any]) -> MixtureOrder:
    """The order that an earlier release made of the same files."""
    from ..experiment.selection import select_mixture, select_tasks

    experiment = with_old_defaults(order.experiment)
    mixture = select_mixture(experiment, order.mixture.name)
    if mixture.name not in experiment.mixtures:
        # In 0.2.0, a glob took twins too.
        matched = select_tasks(experiment, [mixture.name])
        if any(task.score_eval and task.name in recorded_tasks for task in matched):
            mixture = replace(mixture, tasks=tuple(matched), rate=experiment.glob_rate)
    tasks = (replace(t, prompt=replace(t.prompt, is_of_old_run=True)) for t in mixture.tasks)
    old = order.reopen(experiment, replace(mixture, tasks=tuple(tasks)))
    if not old.epoch_count:
        return old
    # It dropped conversations that are now kept. With epochs, a task's share is its size.
    sizes = old.sizes.tolist()
    for place, task in enumerate(member.task for member in old.members):
        if task.prompt.shape == "messages" and task.name in recorded_tasks:
            sizes[place] = min(sizes[place], recorded_tasks[task.name].get("share", sizes[place]))
    return old.of_first(sizes)


def state_of_release(old: Reader, stream: Reader, place: int) -> dict[str, Any]:
    """The state from which `stream` goes on at a place of `old`, which reads the `old_order`."""
    order, start = stream.order, stream.over(stream.order.continued(None)).state_dict(consumed=0)
    before, after = old.order.identity(), order.identity()
    defaults = {
        member.task.name: changed
        for member in order.members
        if member.task.name in before and (changed := changed_defaults(member.task, order.split))
    }
    position, waiting = old.position_at(place, packing_version=1)
    notes = []
    if old.is_packed:
        notes.append(
            "Packing has changed, so its tasks go on from the start of the old window, at example "
            f"{position:,}, and the examples since then are seen again."
        )
    if defaults:
        lines = sorted({line for changed in defaults.values() for line in changed.values()})
        notes.append(
            f"These tasks start a new epoch, as a corrected default changes their examples: "
            f"{first_few(list(defaults))}. The old behaviour is {' and '.join(lines)}."
        )
    places = start["progress"]["tasks"]
    progress = asdict(old.order.change_at(place, position, waiting))
    kept = before.keys() & after.keys() - defaults.keys()
    if grown := {name for name in kept if progress["tasks"][name]["size"] != places[name]["size"]}:
        notes.append(
            "These tasks start a new epoch, as their conversations now give more examples: "
            f"{first_few(sorted(grown))}."
        )
    parts = ("data", "prompt format")
    if other := [
        n for n in kept - grown if any(before[n].get(x) != after[n].get(x) for x in parts)
    ]:
        notes.append(
            "These tasks go on, but may now keep other rows or give them other tokens, as the "
            f"changelog says: {first_few(sorted(other))}."
        )
    if lost := sorted(before.keys() - after.keys()):
        notes.append(f"These tasks are now left out: {first_few(lost)}.")
    if any(task["share"] != before.get(name, {}).get("share") for name, task in after.items()):
        notes.append("The tasks' shares have changed with the corrected defaults.")
    if notes:
        log.warn(f"an earlier release saved this run. {' '.join(notes)}")
    # A new default changes the recipe even of a task whose examples stay the same.
    for name in grown:
        progress["tasks"][name]["examples"] = ""
    for name in kept - grown:
        progress["tasks"][name]["examples"] = places[name]["examples"]
    at = {"step" if "step" in start else "position": place}
    change = {**at, "progress": progress, "phases": [], "what": ["the release changed", *notes]}
    return start | at | {"progress": progress, "earlier": [change]}


# Fingerprints of rows


def copy_fingerprint(key: tuple[Any, ...], schema_metadata: Mapping[bytes, bytes] | None) -> str:
    """`key` is a file's suffix, its hash and its read options.

    A reader marks its schema if earlier releases read other rows from the same file. Only what
    they made from such a file goes stale.
    """
    from .home_cache import rows_digest

    return rows_digest(*key, *json.loads((schema_metadata or {}).get(b"marks", b"[]")))


def same_rows_as_before(old_record: Path, files: list[ArrowFile]) -> list[ArrowFile]:
    """0.3.0 left the Hub's CSV and JSON to `datasets`. A copy that it read rightly stays in use."""
    import pyarrow as pa

    from ..sources.arrow.file import whole_files

    def rows(parts: list[ArrowFile]) -> Iterator[Any]:
        batches = (batch for each in parts for batch in pa.ipc.open_stream(str(each.path)))
        return (repr(row) for batch in batches for row in batch.to_pylist())

    old = whole_files(old_record)
    return old if old and all(a == b for a, b in zip_longest(rows(old), rows(files))) else files


def fingerprint_marks(task: TaskSpec, split: str, read: list[Rows]) -> list[str]:
    """What decides a split's examples beyond its recipe and the rows `read`, its own first.

    Each mark is there only where it changes the examples, so that other splits keep the
    fingerprint that checkpoints, caches and results of earlier releases hold.
    """
    from ..examples.labels import read_labels, reads_digits_as_text

    labels = read_labels(task, split, *read)
    marks = {
        "labels as text": any(reads_digits_as_text(task, each) for each in read),
        "integers name choices": labels.integers_name_choices,
        "no labels": labels.keeps_unlabelled,
        "all of a conversation": any(_may_read_more(task, each) for each in read),
        "train" if split == "train" else "not train": _needs_split_name(task, split, read[0]),
    }
    return [mark for mark, applies in marks.items() if applies]


def has_other_tokens(task: TaskSpec) -> bool:
    """Whether 0.3.0 gave even plain turns other ids or labels, under the task's model."""
    from ..examples.kinds import format_of
    from ..examples.kinds.causal import CausalFormat

    if not isinstance(format := format_of(task), CausalFormat):
        return False
    exchanges = (1, 3) if task.prompt.shape == "messages" else (1,)
    return not all(map(format.encoder.trains_bare_texts, exchanges))


def _may_read_more(task: TaskSpec, rows: Rows) -> bool:
    """Whether the rows may have marks, columns or an order of turns that 0.3.0 did not read."""
    from ..prompts.proof.conversations import plain_conversations
    from ..prompts.rows import match_columns
    from ..prompts.shapes import SHAPES
    from ..prompts.shapes.messages import COLUMNS
    from .home_cache import cached, record_path

    if task.prompt.is_of_old_run:
        return False
    if (shape := SHAPES.get(task.prompt.shape)) and shape.takes_turns:
        schema = rows.read(0, 0).schema
        labels = match_columns(COLUMNS["accepted"], rows.columns).values()
        may_reject = any("int" not in str(schema.field(name).type) for name in labels)
        return may_reject or shape.has_conversations(schema)
    if task.prompt.shape != "messages":
        return False
    step = max(1, 2**25 // rows.row_bytes)
    runs = (range(len(rows))[start : start + step] for start in range(0, len(rows), step))
    # Reasoning in a text, or whitespace before it, changes only a model's tokens.
    without = "think>" if task.model.name else ""
    masks = (plain_conversations(rows, run, without) for run in runs)
    path = record_path("labels", "plain conversations", without, rows.fingerprint)
    return not cached(path, lambda: all(mask.all() for mask in masks))


def _needs_split_name(task: TaskSpec, split: str, rows: Rows) -> bool:
    """Whether `train` and another split have these same rows, and `train` leaves some out.

    Their examples then differ although their rows do not, so the fingerprint must name the split.
    """
    source, left_out = task.dataset.source, task.dataset.left_out
    if not left_out or not left_out.rows or left_out.fingerprint != rows.fingerprint:
        return False
    if split != "train":
        return True
    for other in source.splits():
        with suppress(SourceError):  # Reading that split reports it.
            here = other != "train" and source.is_on_this_machine(other)
            if here and source.open(other).fingerprint == rows.fingerprint:
                return True
    return False


# Packed steps


def old_window_start(reader: BlockReader, room: np.ndarray, row: int) -> int:
    """The position of the window that held `row` under packing version 1, or the stream's end."""
    import numpy as np

    order, columns = reader.order, reader.order.format.sides.values()
    block = reader.read(range(4096))
    rows_per_block = 4096 * (block.sizes(columns) / room).max(axis=1).mean()
    examples = 4096 * min(8, math.ceil({1: 4096, 2: 1024}[len(room)] / rows_per_block))
    block = reader.read(range(examples), block)
    sizes, tasks = block.sizes(columns), np.unique(block.members, return_inverse=True)[1]
    needed = _first_fit_rows(sizes, room)
    sides = np.where(sizes / room > 0.5, 1.0, sizes / room)
    cost = sides.max(axis=1)
    cost *= max(1.0, needed / cost.sum())
    variance = 1.0
    for each in (cost, *sides.T):
        means = np.bincount(tasks, each) / np.bincount(tasks)
        variance = max(variance, float(((each - means[tasks]) ** 2).sum() + (means**2).sum()))
    rows = min(len(sizes), needed + math.ceil(5 * math.sqrt(2) * math.sqrt(variance)))

    number, within = divmod(row, rows)
    start = number * examples
    if order.length is None or start + examples < order.length:
        return start
    if start >= order.length:
        return order.length
    # The last window had no spare rows.
    last = reader.read(range(start, order.length), block).sizes(columns)
    return start if within < _first_fit_rows(last, room) else order.length


def _first_fit_rows(sizes: np.ndarray, room: np.ndarray) -> int:
    """How many rows it takes to put each example in the first with room, the largest first."""
    import numpy as np

    free, opened = np.tile(room, (len(sizes) + 1, 1)), 0
    # Rows only fill up, so the search for a size resumes where the last search for it ended.
    firsts: dict[bytes, int] = {}
    for size in sizes[np.argsort(-(sizes / room).max(axis=1), kind="stable")]:
        row = firsts.get(size.tobytes(), 0)
        row += int((free[row : opened + 1] >= size).all(axis=1).argmax())
        free[row] -= size
        firsts[size.tobytes()], opened = row, max(opened, row + 1)
    return opened


# Results of `eval --out`

# Marks a task's entry in the results file until its answers are known to be current.
RELEASE = "release"
_OLD_NEW_TOKENS = 256
# 0.2.0 split every language into words as if it were English.
_WORD_METRICS = {"rouge1", "bleu", "mean_edit", "f1", "wer", "cer"}


def results_checksum(content: bytes) -> re.Match[bytes] | None:
    """0.3.0 ended the file with the checksum of all bytes before it."""
    return re.search(rb',\n "checksum": "([0-9a-f]{16})"\n}\s*\Z', content)


def upgrade_results(saved: dict[str, Any], content: bytes) -> dict[str, Any]:
    """A results file of format 1 in the present format. Raises ValueError if it is damaged."""
    if (end := results_checksum(content)) and end[1].decode() != checksum(content[: end.start()]):
        raise ValueError("its checksum differs")
    data = {key: parts | {RELEASE: "0.3.0"} for key, parts in saved["data"].items()}
    for parts in data.values():
        parts.pop("answer_separator", None)
    for task in (task for task in saved["tasks"] if "shots" not in task):
        found = re.search(r"_([1-9]\d*)shot(_score_eval)?$", task["name"])
        task["shots"] = int(found[1]) if found else 0
        data.setdefault(f"{task['name']}/{task['split']}", {})[RELEASE] = "0.2.0"
    if saved["setup"].get("max_new_tokens") == _OLD_NEW_TOKENS:
        saved["setup"]["max_new_tokens"] = None
    return saved | {"data": data}


def upgraded_setup(saved: ResultsFile, now: dict[str, Any]) -> dict[str, Any]:
    """`saved.setup`. Format 1 did not say whether the default of `max_new_tokens` was given."""
    is_old = all(RELEASE in parts for parts in saved.data.values())
    if is_old and (saved.setup.get("max_new_tokens"), now.get("max_new_tokens")) == (None, 256):
        return saved.setup | {"max_new_tokens": _OLD_NEW_TOKENS}
    return saved.setup


def setup_advice(saved: ResultsFile, now: dict[str, Any]) -> str:
    """A sentence about the new default, if that is why an earlier release had another setup."""
    if any(RELEASE in parts for parts in saved.data.values()):
        if now.get("input_eos") and not saved.setup.get("input_eos"):
            return (
                "The default of input_eos is now the model's own; "
                f"{option('input_eos', False)} gives the old one. "
            )
        if "prompt format" in now.keys() - saved.setup.keys():
            return "The default prompt format is now the model's chat template, not plain text. "
    return ""


def outdated_answers(
    split: EvalSplit, saved: ResultsFile, answers: Collection[Answer]
) -> list[str]:
    """The defaults by which a model would now answer otherwise than in an earlier release."""
    from ..evaluation.model_answers import new_tokens_for

    task, kind = split.task, split.task.model.prompt_format
    is_causal, generates = kind in ("completion", "chat"), not task.score_eval
    changed = []
    if any(each.truncated for each in answers) and not (task.prompt.cuts_end or task.is_speech):
        changed.append("default for long inputs (cut and max_input_tokens)")
    if generates and saved.setup["max_new_tokens"] is None:
        unfinished = any(each.unfinished for each in answers)
        if unfinished and (task.is_speech or new_tokens_for(split) != _OLD_NEW_TOKENS):
            changed.append("default of max_new_tokens")
    if generates and kind == "completion" and not split.has_one_line_references:
        changed.append("default end of an answer (a line feed, though the references have several)")
    # Without a template, only a prompt with an earlier answer has changed.
    has_history = ("\nAssistant: " in each.inputs for each in split)
    if is_causal and has_other_tokens(task) and (kind == "chat" or any(has_history)):
        changed.append("prompt (it is now the one that training has)")
    if task.prompt.shots:
        other_separator = is_causal and saved.data[split.key][RELEASE] == "0.2.0"
    else:
        was_plain = is_causal and "prompt format" not in saved.setup
        other_separator = was_plain and any(each.inputs[-1:].isspace() for each in split)
    return changed + ["separator before the answer"] * other_separator


def doubtful_scores(saved: ResultsFile, folder: Path) -> Iterator[str]:
    """Warnings about the scores that 0.2.0 may have got wrong."""
    for task in saved.tasks:
        if saved.data.get(task.key, {}).get(RELEASE) != "0.2.0":
            continue
        start = f"{folder}: the saved score of {task.name} is from promptmix 0.2.0, and is wrong if"
        if task.shots:
            yield f"{start} the model is decoder-only. Score the model again."
        if task.metrics.keys() & _WORD_METRICS:
            yield f"{start} the answers are not in English. {_score_again(folder)}"


def old_scoring(folder: Path, pool: Pool, gives_saved_scores: Callable[[Scoring], bool]) -> Scoring:
    """How 0.2.0 came to a score. It saved neither the metric's name nor any choices or groups."""
    from ..evaluation.metrics.catalogue import METRICS
    from ..evaluation.metrics.scoring import Scoring

    guesses = (Scoring([metric.name], []) for metric in METRICS if metric.reads != "class")
    if found := next(filter(gives_saved_scores, guesses), None):
        return found
    raise EvaluationError(
        f"{folder}: {pool.metric} of {pool.dataset} cannot be compared, because promptmix 0.2.0 "
        f"did not save the choices or groups that it needs. {_score_again(folder)}"
    )


def _score_again(folder: Path) -> str:
    given = option("predictions", str(folder))
    return f"Score its answers into a new folder, with `promptmix eval` and {given}."


# Manifests


def upgrade_manifest(old: dict[str, Any]) -> dict[str, Any]:
    """One of the layouts of 0.2.0 and 0.3.0, in today's. Raises for anything else."""
    if "xxh3" in old:
        return {"kind": "stream", "files": {"": {"size": old["size"], "checksum": old["xxh3"]}}}
    if "file_format" in old and old["format"] == 1:
        return _upgrade_export(old)
    if "source_splits" in old and old["format"] == 2:
        return _upgrade_cache(old)
    if old["version"] != 1:
        raise ValueError("an unknown version")
    files = {name: {"size": None, "checksum": value} for name, value in old["files"].items()}
    return {"kind": "model", "files": files}


def _upgrade_export(old: dict[str, Any]) -> dict[str, Any]:
    # 0.3.0's checksum is of the values, and 0.2.0 wrote none.
    if old.pop("checksum", None) not in (None, checksum(json.dumps(old, sort_keys=True).encode())):
        raise ValueError("its checksum differs")
    files, tasks = {}, {}
    for name, task in old["tasks"].items():
        tasks[name] = task | {"splits": {}}
        for split, entry in task["splits"].items():
            file, more = f"{name}/{split}.{old['file_format']}", entry.get("counts", {})
            files[file] = {"size": entry["size"], "checksum": old.get("checksums", {}).get(file)}
            rows = entry["examples"] + sum(entry["dropped"].values())
            tasks[name]["splits"][split] = {
                "provenance": _upgrade_provenance(task, entry),
                "counts": {"rows": rows} | entry | more,
                "files": {file: {"spelled": more.get("spelled", 0)}},
            }
    return {"kind": "export", "files": files, "tasks": tasks, "file_format": old["file_format"]}


def _upgrade_cache(old: dict[str, Any]) -> dict[str, Any]:
    files, splits, checksums = {}, {}, old.get("checksums", {})
    for split, entry in old["splits"].items():
        listed = dict(entry["files"])
        described: Any = {"size": None, "stats": {}} if all(listed.values()) else None
        listed |= {f"info.{split}.json": described, f"stats.{split}.json": described}
        for name, file in listed.items():
            files[name] = file and {"size": file["size"], "checksum": checksums.get(name)}
        stats: dict[str, Any] = {
            name: file["stats"] if file else {} for name, file in listed.items()
        }
        names = ("examples", "inputs_tokens", "targets_tokens")
        counts = {name: sum(each.get(name, 0) for each in stats.values()) for name in names}
        # seqio's statistics leave out EOS. Why rows were dropped was not recorded.
        counts["targets_tokens"] += counts["examples"]
        dropped = entry["rows"] - counts["examples"]
        more = {"rows": entry["rows"], "dropped": {"not_recorded": dropped} if dropped > 0 else {}}
        provenance = _upgrade_provenance(old, entry)
        splits[split] = {"provenance": provenance, "counts": counts | more, "files": stats}
    task = {"splits": splits, "source_splits": old["source_splits"]}
    return {"kind": "cache", "files": files, "tasks": {".": task}}


def _upgrade_provenance(task: dict[str, Any], split: dict[str, Any]) -> dict[str, Any]:
    made = task["provenance"]
    return {**made, "version": made["store_format"], "data": split["rows_fingerprint"]}


# Files without a checksum, as 0.2.0 wrote them


def is_sound_by_its_format(path: Path, file: BinaryIO) -> bool | None:
    """None if that has no checksums."""
    import zipfile

    if ".tfrecord-" in path.name:
        from ..outputs.tfrecords import has_valid_records

        return has_valid_records(file)
    if path.name != "optimizer.pt":
        return None
    # PyTorch writes a CRC for each member, and does not look at it when it loads.
    with suppress(EOFError, RuntimeError, zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
        return not archive.testzip()
    return False


def looks_like_a_stream_file(path: Path) -> bool:
    """For a file with no manifest beside it. 0.2.0 wrote only the columns of P3."""
    import pyarrow.parquet as pq

    first_line = rb'\{"task": "[^"]*", "row": \d+, .*"inputs_pretokenized": '
    try:
        if path.suffix.lower() == ".parquet":
            return b"promptmix.format" in (pq.read_schema(path).metadata or {})
        with path.open("rb") as file:
            return re.match(first_line, file.readline(2**24)) is not None
    except (OSError, ValueError):
        return False
