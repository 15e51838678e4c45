"""A Whisper model with its tokenizer: clips in, transcripts out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from ..speech.features import MAX_SAMPLES, log_mel, pad_features
from ..vocabulary.huggingface.model_files import quiet_transformers
from .backend import Advance, ModelOptions

_BATCH_CLIPS = 8
# Start of transcript, language, task and "no timestamps".
_PROMPT_TOKENS = 4


@dataclass(frozen=True)
class SpeechModel:
    model: Any
    tokenizer: Any
    options: ModelOptions

    def transcribe(
        self, clips: Iterable[np.ndarray], advance: Advance
    ) -> Iterator[tuple[str, bool, bool]]:
        """For each clip: its greedy text, whether it was cut at 30 s, and whether the text ended.

        One batch is in memory at a time.
        """
        remaining, tokenizer = iter(clips), self.tokenizer
        while batch := list(islice(remaining, self.options.batch_size or _BATCH_CLIPS)):
            for clip, ids in zip(batch, self._generate(batch), strict=True):
                text = tokenizer.decode(ids, skip_special_tokens=True).strip()
                yield text, len(clip) > MAX_SAMPLES, tokenizer.eos_token_id in ids
            advance(len(batch))

    def _generate(self, clips: list[np.ndarray]) -> Any:
        import torch

        from .decoding import input_device
        from .torch_backend import evaluating

        model, config = self.model, self.model.config
        features, _ = pad_features([log_mel(clip, config.num_mel_bins) for clip in clips])
        multilingual = getattr(model.generation_config, "is_multilingual", False)
        room = config.max_target_positions - _PROMPT_TOKENS
        with quiet_transformers(), evaluating(model):
            inputs = torch.from_numpy(features).to(input_device(model), model.dtype)
            return model.generate(
                # Given features, `generate` would encode them twice, once to find the language.
                encoder_outputs=model.get_encoder()(inputs),
                task="transcribe" if multilingual else None,
                max_new_tokens=min(self.options.max_new_tokens or room, room),
                num_beams=1,
                return_timestamps=False,
                force_unique_generate_call=True,
            ).tolist()
