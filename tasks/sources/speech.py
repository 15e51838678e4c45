"""The place of a speech dataset: manifests, and how their clips are read."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..speech.options import OPTION_KEYS, SAMPLE_RATE, Perturbations, SpeechOptions
from ..system.errors import ExperimentError, SourceError
from ..system.toml_file import TABLE
from .facts import Repairs
from .local import NamedFiles

if TYPE_CHECKING:
    from .rows import Rows

SPEECH_KEYS = OPTION_KEYS | {"perturbations": TABLE}


@dataclass(frozen=True)
class Manifests(NamedFiles):
    options: SpeechOptions
    perturbations: Perturbations

    has_audio = True
    takes_read_options = False

    @classmethod
    def describe(
        cls, name: str, manifests: tuple[tuple[str, Path], ...], keys: Mapping[str, Any]
    ) -> "Manifests":
        perturbations = keys.get("perturbations", {})
        try:
            options = SpeechOptions.from_mapping({k: keys[k] for k in OPTION_KEYS if k in keys})
            speech = cls(manifests, options, Perturbations.from_mapping(perturbations))
        except ExperimentError as error:
            raise SourceError(f"{name}, in its [datasets] table: {error}") from None
        if options.sample_rate != SAMPLE_RATE:
            raise SourceError(
                f"{name}: sample_rate is {options.sample_rate}, but tasks give audio at "
                f"{SAMPLE_RATE} Hz, whatever the files' rate. Remove the setting."
            )
        return speech

    def origin(self) -> str:
        return f"manifest:{super().origin()}"

    def size(self, split: str) -> int:
        from .speech_rows import count_clips

        return count_clips(self.files()[split], self.options)

    def open(self, split: str, repairs: Repairs) -> "Rows":
        from .speech_rows import SpeechRows

        return SpeechRows(self.files()[split], self.options, repairs)
