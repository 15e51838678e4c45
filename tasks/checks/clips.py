"""Whether a speech dataset's clips can be used."""

from functools import partial

from ..examples.kinds.speech import check_vocabulary
from ..examples.lazy import LazySplit
from ..sources.speech_rows import SpeechRows
from ..store.contents import Clips
from ..store.stored_split import find_stored
from ..system.errors import ExperimentError, SourceError, VocabularyError
from ..system.jobs import Call, Runner

_CLIPS_PER_JOB = 64


def clip_failure(split: LazySplit, runner: Runner) -> SourceError | None:
    """Decodes every clip of the split, unless the store shows that this has been done."""
    rows = split.rows
    assert isinstance(rows, SpeechRows)
    try:
        _ = split.format
        check_vocabulary(split.task)
    except (ExperimentError, VocabularyError) as error:
        return SourceError(str(error))  # That fails only this dataset.
    if find_stored(split, Clips):
        return None
    numbers = range(len(rows))
    parts = (numbers[n : n + _CLIPS_PER_JOB] for n in numbers[::_CLIPS_PER_JOB])
    jobs = [Call(partial(_decode, rows, part), len(part)) for part in parts]
    results = runner.run(f"Decoding {split.task.dataset.label}", jobs)
    errors = {at: error for at, error in results if error}
    return errors[min(errors)] if errors else None


def _decode(rows: SpeechRows, numbers: range) -> SourceError | None:
    try:
        for number in numbers:
            rows.variants(number)
    except SourceError as error:
        return error
    return None
