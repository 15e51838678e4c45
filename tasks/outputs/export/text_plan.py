"""Plans an export of text. It replaces `prepare`, since text does not use the store."""

import functools
from collections.abc import Sequence
from pathlib import Path

from ...errors import SourceError, TemplateError
from ...examples.fingerprints import data_fingerprint, digest, recipe
from ...experiment.specs import TaskSpec
from ...prompts.renderer import Renderer
from ...store.prepare import Failure, Outcome, Prepared, having_split
from ...store.shards import Counts, Shard
from ...store.stored_split import StoredSplit


def plan_text(tasks: Sequence[TaskSpec], split: str | None) -> Outcome:
    """Renders nothing. A broken source or template stops only its own tasks."""
    having, skipped = having_split(tasks, split)
    outcome = Outcome(skipped=skipped)
    open_rows = functools.lru_cache(maxsize=8)(lambda source, name: source.open(name))
    for task in having:
        source = task.dataset.source
        try:
            names = (split,) if split else source.splits()
        except SourceError as error:
            names = ()
            outcome.failures.append(Failure(task, str(error)))
        for name in names:
            try:
                rows = open_rows(source, name)
                data = data_fingerprint(task, name, rows)
                outcome.warnings += Renderer(task.prompt).missing_columns(rows.columns)
            except (SourceError, TemplateError) as error:
                outcome.failures.append(Failure(task, str(error)))
                continue
            # A placeholder with no files. Its one shard holds the size of the work, and later the
            # counts.
            shard = Shard("", max(1, len(rows) * rows.row_bytes), Counts())
            fingerprint = Path(digest(recipe(task, text_only=True), data))
            unstored = StoredSplit(fingerprint, task.name, name, (shard,))
            outcome.prepared.append(Prepared(task, name, unstored, data, reused=False))
    outcome.warnings = list(dict.fromkeys(outcome.warnings))
    outcome.failures = list(dict.fromkeys(outcome.failures))
    return outcome
