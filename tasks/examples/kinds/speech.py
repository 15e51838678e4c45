"""The format of a speech task, whose inputs have a run of placeholders where the clip goes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ...experiment.specs import TaskSpec
from ...prompts.conversation import Conversation
from ...speech.audio import perturb
from ...speech.features import MAX_SAMPLES, clip_features
from ...speech.markers import HIDDEN_MARKER, MARKER, PLACEHOLDER_ID, PLACEHOLDER_LENGTH
from ...speech.options import SAMPLE_RATE
from ...system.errors import TemplateError, VocabularyError
from ...system.randomness import derive_key
from ...vocabulary.spec import PEGASUS_SHIFT
from ...vocabulary.trim import Trim
from ..arrays import IDS
from ..text import MARKERS
from .base import Arrays, Attachment
from .layout import Placed
from .seq2seq import BatchCounts, Seq2SeqFormat

AUDIO = "audio"


def _read_clip(task: TaskSpec, source: Any, row: int, draw: tuple[object, ...]) -> np.ndarray:
    """Float32 samples at 16 kHz. A draw picks a speed variant and the perturbations."""
    if not draw:
        return np.array(source.audio(row))
    assert task.dataset.source.speech
    variants, perturbations = source.variants(row), task.dataset.source.speech.perturbations
    samples = variants[derive_key("variant", *draw) % len(variants)].copy()
    return perturb(samples, SAMPLE_RATE, perturbations, derive_key("perturbation", *draw))


def check_vocabulary(task: TaskSpec) -> None:
    if task.vocabulary.shift < PEGASUS_SHIFT:
        raise VocabularyError(
            f"{task.dataset.place}: {task.dataset.label} is a speech dataset, but the vocabulary "
            f"{task.vocabulary.name} has no id reserved for {MARKER}. In the experiment's TOML "
            f'file, set vocabulary = "t5-shifted", or vocabulary_shift = {PEGASUS_SHIFT} beside '
            "a SentencePiece file."
        )


_COLUMN = pa.field(AUDIO, pa.list_(pa.float32()))
CLIP = Attachment("speech", _COLUMN, _read_clip, check_vocabulary, MAX_SAMPLES)


@dataclass
class SpeechBatchCounts(BatchCounts):
    clips: int = 0
    # Clips of which only the first 30 s were kept.
    truncated_clips: int = 0


@dataclass(frozen=True)
class SpeechFormat(Seq2SeqFormat):
    """A batch has one example in each row. Any text examples beside them get silence."""

    task: TaskSpec

    counts_type = SpeechBatchCounts
    attachment = CLIP
    most_at_once = 16

    def text_columns(self, columns: Sequence[str]) -> list[str]:
        more = ["row", MARKERS] if "inputs" in columns else []
        return super().text_columns([*columns, *more])

    def check(self, lengths: Mapping[str, int]) -> None:
        if (length := lengths["inputs"]) < PLACEHOLDER_LENGTH:
            raise ValueError(
                f"the inputs' length is {length}, but a clip takes {PLACEHOLDER_LENGTH} ids"
            )

    def trim(self, side: str, limit: int) -> Trim:
        """Cuts only the text around the placeholders."""
        if side == "targets":
            return super().trim(side, limit)
        self.check({"inputs": limit})
        return super().trim(side, limit - PLACEHOLDER_LENGTH)._replace(spared=PLACEHOLDER_ID)

    def arrays(self, rows: Placed, widths: Mapping[str, int], pack: bool) -> Arrays:
        padding = [np.zeros(0, np.float32)] * (len(rows.per_row) - len(rows.attached))
        features, masks = clip_features([*rows.attached, *padding])
        audio = {"input_features": features, "feature_attention_mask": masks}
        return super().arrays(rows, widths, pack) | audio

    def counts(self, rows: Placed, widths: Mapping[str, int]) -> SpeechBatchCounts:
        sizes = [len(clip) for clip in rows.attached if len(clip)]
        clips = {"clips": len(sizes), "truncated_clips": sum(size > MAX_SAMPLES for size in sizes)}
        return SpeechBatchCounts(**vars(super().counts(rows, widths)) | clips)

    def _encode_shortened(self, conversations: list[Conversation]) -> pa.Table:
        parts = (each.plain_input().partition(HIDDEN_MARKER) for each in conversations)
        ids = [self._around_clip(before, after) for before, _, after in parts]
        return pa.table({"inputs": pa.array(ids, IDS)})

    def _around_clip(self, before: str, after: str) -> list[int]:
        encode = self.tokenizer.encode
        return encode(before) + [PLACEHOLDER_ID] * PLACEHOLDER_LENGTH + encode(after)

    def _encode_inputs(self, text: pa.Table) -> pa.ListArray:
        check_vocabulary(self.task)
        texts, starts = text["inputs_pretokenized"].to_pylist(), text[MARKERS].to_pylist()
        ids = [
            self._around_clip(inputs[:start], inputs[start + len(MARKER) :])
            for inputs, start in zip(texts, starts, strict=True)
        ]
        prompt = self.task.prompt
        if prompt.fit_length and max(map(len, ids), default=0) > prompt.fit_length:
            longest, template = int(np.argmax(list(map(len, ids)))), prompt.template
            raise TemplateError(
                f"{template.path}:{template.line}: template {template.name!r} gives "
                f"{len(ids[longest])} tokens on row {text['row'][longest]} (counted from 0), and "
                f"inputs with a clip cannot be fitted to {prompt.fit_length}. Shorten the "
                "template, raise inputs_length, or turn fit off."
            )
        return pa.array(ids, IDS)
