"""A Whisper model with its tokenizer: clips in, transcripts out."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from ..speech.features import MAX_SAMPLES, log_mel, pad_features
from ..system.errors import ModelError, counted, option
from ..vocabulary.huggingface.model_files import quiet_transformers
from .backend import Advance, ModelOptions

_BATCH_CLIPS = 8
# Start of transcript, language, task and "no timestamps".
_PROMPT_TOKENS = 4


@dataclass(frozen=True)
class Transcript:
    text: str
    # The clip was cut.
    truncated: bool
    # The text reached its limit of tokens before it ended.
    unfinished: bool


@dataclass(frozen=True)
class SpeechModel:
    model: Any
    tokenizer: Any
    options: ModelOptions

    def transcribe(
        self, clips: Iterable[np.ndarray], max_tokens: int | None, advance: Advance
    ) -> list[Transcript]:
        """Greedy transcripts of the first 30 s of each clip. One batch is in memory at a time."""
        remaining, results = iter(clips), []
        while batch := list(islice(remaining, self.options.batch_size or _BATCH_CLIPS)):
            results += self._transcribe_batch(batch, max_tokens)
            advance(len(batch))
        return results

    def _transcribe_batch(
        self, clips: list[np.ndarray], max_tokens: int | None
    ) -> list[Transcript]:
        import torch

        from .decoding import input_device

        model, config = self.model, self.model.config
        features, _ = pad_features([log_mel(clip, config.num_mel_bins) for clip in clips])
        multilingual = getattr(model.generation_config, "is_multilingual", False)
        room = config.max_target_positions - _PROMPT_TOKENS
        try:
            with quiet_transformers(), torch.no_grad():
                # Given features, `generate` would encode them twice, once to find the language.
                encoded = model.get_encoder()(
                    torch.from_numpy(features).to(input_device(model), model.dtype)
                )
                rows = model.generate(
                    encoder_outputs=encoded,
                    task="transcribe" if multilingual else None,
                    max_new_tokens=min(max_tokens or room, room),
                    num_beams=1,
                    return_timestamps=False,
                    force_unique_generate_call=True,
                ).tolist()
                texts = self.tokenizer.batch_decode(rows, skip_special_tokens=True)
        except torch.OutOfMemoryError as error:
            raise ModelError(
                f"{model.device} ran out of memory on {counted(len(clips), 'clip')}. "
                f"Lower {option('batch_size')}."
            ) from error
        return [
            Transcript(
                text.strip(),
                truncated=len(clip) > MAX_SAMPLES,
                unfinished=self.tokenizer.eos_token_id not in ids,
            )
            for clip, ids, text in zip(clips, rows, texts, strict=True)
        ]
