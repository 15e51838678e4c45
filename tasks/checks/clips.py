"""Whether a speech dataset's clips can be used."""

from dataclasses import dataclass

from ..errors import ExperimentError, SourceError, VocabularyError
from ..examples.formats import format_of
from ..examples.speech import check_vocabulary
from ..experiment.specs import TaskSpec
from ..jobs import Runner
from ..sources import Source
from ..sources.speech_rows import SpeechRows
from ..store.audio import find_audio
from ..store.shard_job import open_rows
from .checked_split import CheckedSplit

_CLIPS_PER_JOB = 64


def require_room_for_clips(task: TaskSpec) -> None:
    """Raises `SourceError` if the vocabulary or model has no placeholder id for clips.

    That type of error fails only this dataset, and the other checks go on.
    """
    try:
        format_of(task)
        check_vocabulary(task)
    except (ExperimentError, VocabularyError) as error:
        raise SourceError(str(error)) from None


def first_broken_clip(checked: CheckedSplit, runner: Runner) -> SourceError | None:
    """Decodes every clip of the split, unless the store shows that this has been done."""
    dataset, rows = checked.task.dataset, checked.rows
    assert isinstance(rows, SpeechRows)
    if find_audio(rows):
        return None
    numbers = range(len(rows))
    jobs = [
        _DecodeJob(dataset.source, checked.split, rows.fingerprint, numbers[n : n + _CLIPS_PER_JOB])
        for n in numbers[::_CLIPS_PER_JOB]
    ]
    errors = {at: error for at, error in runner.run(f"Decoding {dataset.label}", jobs) if error}
    return errors[min(errors)] if errors else None


@dataclass(frozen=True)
class _DecodeJob:
    source: Source
    split: str
    rows_fingerprint: str
    numbers: range

    @property
    def weight(self) -> int:
        return len(self.numbers)

    def run(self) -> SourceError | None:
        try:
            rows = open_rows(self.source, self.split, self.rows_fingerprint)
            assert isinstance(rows, SpeechRows)
            for number in self.numbers:
                rows.variants(number)
        except SourceError as error:
            return error
        return None
