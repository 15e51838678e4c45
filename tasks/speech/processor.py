"""Turns text with speech markers, and audio clips, into the inputs of a speech language model."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..system.errors import VocabularyError
from ..system.extras import require_extra
from ..vocabulary import HuggingFaceTokenizer, Tokenizer, VocabularySpec, load_encoder
from ..vocabulary.spec import PEGASUS_SHIFT
from ..vocabulary.trim import Trim
from .features import MAX_SAMPLES, log_mel, normalize_waveform, pad_features
from .markers import MARKER, PLACEHOLDER_ID, PLACEHOLDER_LENGTH
from .options import SAMPLE_RATE

Padding = bool | Literal["longest", "max_length", "do_not_pad"]


class SpeechProcessor:
    """Makes the inputs of a speech language model from text and audio.

    Each marker in the text becomes a run of placeholder ids, which the model fills with its clip.
    No special token is added.

    Args:
        tokenizer: A shifted promptmix vocabulary (a preset's name, a spec, an encoder or a
            `ShiftedVocabulary`), or a Hugging Face tokenizer.
        speech_signature: The marker. Choose another if your data may contain this one.
        time_duration_limit: If positive, how many seconds to keep from the start of each clip. At
            most 30 are kept in any case.
        do_normalize: Whether to scale each waveform to zero mean and unit variance. Whisper itself
            was trained without this.
        fixed_speech_embeds_length: How many placeholders each marker becomes.
        speech_token_index: The placeholder's id. By default it is a shifted vocabulary's reserved
            id, 103, or the tokenizer's own token for the marker. If the tokenizer has no such
            token, give an unused id.

    Attributes:
        texts_cut: How many texts `max_length` has cut so far.
        clips_cut: How many clips have been cut to the time limit so far.
    """

    def __init__(
        self,
        tokenizer: str | Path | Any = "t5-shifted",
        *,
        speech_signature: str = MARKER,
        time_duration_limit: float = -1,
        do_normalize: bool = True,
        fixed_speech_embeds_length: int = PLACEHOLDER_LENGTH,
        speech_token_index: int | None = None,
    ) -> None:
        if fixed_speech_embeds_length < 1:
            raise ValueError("fixed_speech_embeds_length must be at least 1.")
        self._tokenizer, self.speech_token_index = _with_placeholder(
            tokenizer, speech_signature, speech_token_index
        )
        if not 0 <= self.speech_token_index < self._tokenizer.vocab_size:
            raise VocabularyError(
                f"speech_token_index is {self.speech_token_index}, but the vocabulary has "
                f"{self._tokenizer.vocab_size} ids. Give one of those that no text uses."
            )
        self._pads_left = getattr(tokenizer, "padding_side", None) == "left"
        self.speech_signature = speech_signature
        self.time_duration_limit = time_duration_limit
        self.do_normalize = do_normalize
        self.fixed_speech_embeds_length = fixed_speech_embeds_length
        self.texts_cut = self.clips_cut = 0

    def __call__(
        self,
        text: str | Sequence[str] | None = None,
        audios: np.ndarray | Sequence[Any] | None = None,
        *,
        padding: Padding = "longest",
        max_length: int | None = None,
        sampling_rate: int = SAMPLE_RATE,
        speech_signature: str | None = None,
        time_duration_limit: float | None = None,
        do_normalize: bool | None = None,
        return_tensors: Literal["np", "pt"] = "np",
    ) -> dict[str, Any]:
        """Encodes a batch of texts and their clips.

        Args:
            text: A text, or a list of texts.
            audios: Mono samples: a 1-D array, a 2-D batch or a list of clips. There must be one
                clip for each marker, in the order of the markers through all the texts.
            padding: How to pad the texts: "longest", "max_length" or False.
            max_length: The most ids in a text. The end of the text is cut, never a placeholder.
            sampling_rate: The rate of `audios`. It must be 16000.
            speech_signature: Overrides the constructor's value for this call.
            time_duration_limit: Overrides the constructor's value for this call.
            do_normalize: Overrides the constructor's value for this call.
            return_tensors: "np" for NumPy arrays, or "pt" for PyTorch tensors.

        Returns:
            `input_ids` and `attention_mask`. With audio, also Whisper's `input_features`, of shape
                [clips, 80, 3000], and `feature_attention_mask`, of shape [clips, 3000].
        """
        texts = [text] if isinstance(text, str) else text
        if not (isinstance(texts, Sequence) and texts and all(isinstance(t, str) for t in texts)):
            raise ValueError("text must be a string or a list of strings.")
        if return_tensors not in ("np", "pt"):
            raise ValueError(f"return_tensors is {return_tensors!r}. Use 'np' or 'pt'.")
        marker = speech_signature or self.speech_signature
        outputs = self._pad([self._ids(t, marker, max_length) for t in texts], padding, max_length)
        if audios is not None:
            clips = _clips(audios, sampling_rate)
            if (markers := sum(t.count(marker) for t in texts)) != len(clips):
                raise ValueError(
                    f"The text has {markers} of the marker {marker}, but there are {len(clips)} "
                    "clip(s). Give one clip for each marker."
                )
            limit = self.time_duration_limit if time_duration_limit is None else time_duration_limit
            normalize = self.do_normalize if do_normalize is None else do_normalize
            outputs |= self._features(clips, limit, normalize)
        if return_tensors == "pt":
            require_extra("torch", "return_tensors='pt'", "torch")
            import torch

            return {name: torch.from_numpy(array) for name, array in outputs.items()}
        return outputs

    def decode(self, ids: Iterable[int], **options: Any) -> str:
        """Turns ids into text.

        Args:
            ids: The ids of one text.
            **options: Passed to a Hugging Face tokenizer's `decode`, whose own defaults apply.
        """
        tokenizer: Any = getattr(self._tokenizer, "wrapped", self._tokenizer)
        return str(tokenizer.decode(list(map(int, ids)), **options))

    def batch_decode(self, rows: Iterable[Iterable[int]], **options: Any) -> list[str]:
        """Turns each row of ids into text.

        Args:
            rows: The ids of each text.
            **options: As for `decode`.
        """
        return [self.decode(ids, **options) for ids in rows]

    def _ids(self, text: str, marker: str, max_length: int | None) -> list[int]:
        placeholder, run_length = self.speech_token_index, self.fixed_speech_embeds_length
        ids, *after_markers = map(self._encode, text.split(marker))
        for part in after_markers:
            ids += [placeholder] * run_length + part
        if max_length is None or len(ids) <= max_length:
            return ids
        if (placeholders := len(after_markers) * run_length) > max_length:
            raise ValueError(
                f"{max_length} ids cannot hold {len(after_markers)} run(s) of {run_length} speech "
                f"placeholders. Allow at least {placeholders}."
            )
        self.texts_cut += 1
        return list(Trim(max_length - placeholders, 0, placeholder)(np.array(ids)).tolist())

    def _encode(self, text: str) -> list[int]:
        for encode in (self._tokenizer.encode, self._tokenizer.encode_literally):
            if self.speech_token_index not in (ids := encode(text)):
                return ids
        raise ValueError(
            f"Ordinary text encodes to the placeholder id {self.speech_token_index}, so a model "
            "would put audio there. Give an unused or special token's id as speech_token_index."
        )

    def _pad(
        self, rows: list[list[int]], padding: Padding, max_length: int | None
    ) -> dict[str, np.ndarray]:
        width = max(map(len, rows))
        if padding == "max_length" and max_length is not None:
            width = max_length
        elif padding in (False, "do_not_pad"):
            if min(map(len, rows)) < width:
                raise ValueError("Texts of different lengths need padding to form one array.")
        elif padding not in (True, "longest"):
            raise ValueError(
                f"padding is {padding!r}. Use 'longest', False, or 'max_length' with a max_length."
            )
        ids = np.full((len(rows), width), self._tokenizer.pad_id, np.int64)
        mask = np.zeros_like(ids)
        for index, row in enumerate(rows):
            start = width - len(row) if self._pads_left else 0
            ids[index, start : start + len(row)] = row
            mask[index, start : start + len(row)] = 1
        return {"input_ids": ids, "attention_mask": mask}

    def _features(
        self, clips: list[np.ndarray], seconds: float, normalize: bool
    ) -> dict[str, np.ndarray]:
        limit = round(min(seconds * SAMPLE_RATE, MAX_SAMPLES)) if seconds > 0 else MAX_SAMPLES
        self.clips_cut += sum(len(clip) > limit for clip in clips)
        kept = (normalize_waveform(clip[:limit]) if normalize else clip[:limit] for clip in clips)
        features, mask = pad_features([log_mel(clip) for clip in kept])
        return {"input_features": features, "feature_attention_mask": mask}


def _with_placeholder(tokenizer: Any, marker: str, given: int | None) -> tuple[Tokenizer, int]:
    if isinstance(tokenizer, str | Path):
        tokenizer = VocabularySpec.parse(str(tokenizer), Path.cwd())
    if isinstance(spec := getattr(tokenizer, "spec", tokenizer), VocabularySpec):
        if given is None and spec.shift < PEGASUS_SHIFT:
            raise VocabularyError(
                f"The vocabulary {spec.name} reserves no id for speech. "
                f"Use t5-shifted, or shift your own by {PEGASUS_SHIFT}."
            )
        return load_encoder(spec), PLACEHOLDER_ID if given is None else given
    if given is None and (given := tokenizer.get_vocab().get(marker)) is None:
        raise VocabularyError(
            f"The tokenizer has no token {marker}. Give an unused id as speech_token_index "
            f"(255999 for Gemma), or call tokenizer.add_tokens([{marker!r}], "
            "special_tokens=True) and resize the model's embeddings."
        )
    return HuggingFaceTokenizer(tokenizer), given


def _clips(audios: np.ndarray | Sequence[Any], sampling_rate: int) -> list[np.ndarray]:
    if sampling_rate != SAMPLE_RATE:
        raise ValueError(
            f"sampling_rate is {sampling_rate}, but Whisper's features need {SAMPLE_RATE}. "
            "Resample the audio, as promptmix.speech.audio.load_audio does."
        )
    is_one_clip = len(audios) and np.ndim(audios[0]) == 0 and not isinstance(audios[0], str | Path)
    clips = []
    for number, audio in enumerate([audios] if is_one_clip else audios, 1):
        clip = np.asarray(audio)
        if clip.ndim != 1 or clip.dtype.kind not in "fi" or not np.isfinite(clip).all():
            raise ValueError(
                f"Clip {number} is not a 1-D array of finite samples (its shape is {clip.shape}). "
                "Give mono samples, as promptmix.speech.audio.load_audio does."
            )
        clips.append(clip.astype(np.float32, copy=False))
    return clips
