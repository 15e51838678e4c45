"""The small embedding model that judges which candidates are rephrased copies."""

import functools
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ...segmenter.model import open_session
from ...system import log, settings
from ...system.hub_access import cause_of, download
from ...system.jobs import Call, Runner
from ...system.progress import status
from .rephrased import BY_WORDS, JUDGED, SURE, Candidate

_REPOSITORY, _REVISION = "Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9"
_TOKENIZER, _WEIGHTS = ("tokenizer.json", "onnx/model_quantized.onnx")
_MOST_TOKENS = 256
_JOB_PAIRS = 512
_WORDS_ALONE = "words and numbers"


def judge(candidates: Sequence[Candidate], runner: Runner) -> tuple[list[Candidate], str]:
    """The candidates that are rephrased copies, and the method that says so."""
    by_words = [x for x in candidates if x.score >= BY_WORDS]
    if settings.embedding_model() == "none":
        return by_words, _WORDS_ALONE
    if not (find_spec("onnxruntime") and find_spec("tokenizers")):
        return by_words, f"{_WORDS_ALONE}, without the onnx extra"
    # Sorted, so that a job embeds an evaluation prompt once.
    doubts = sorted((x for x in candidates if _is_in_doubt(x)), key=lambda x: (x.other, x.row))
    if not doubts:
        return by_words, _WORDS_ALONE
    try:
        _model(folder := model_folder())
    # The errors of the Hub's client and of ONNX Runtime have no common class.
    except Exception as error:
        log.warn(
            f"cannot load {_REPOSITORY} ({cause_of(error)}), so rephrased rows are found "
            "by words alone. Set PROMPTMIX_EMBEDDINGS to a copy of its folder, or to none."
        )
        return by_words, _WORDS_ALONE
    parts = [doubts[start : start + _JOB_PAIRS] for start in range(0, len(doubts), _JOB_PAIRS)]
    jobs = [Call(functools.partial(_accepted, folder, part), len(part)) for part in parts]
    found = [each for _, part in runner.run("Judging rephrased rows", jobs) for each in part]
    sure = [each for each in by_words if not _is_in_doubt(each)]
    return sure + found, f"{_WORDS_ALONE}, judged by {_REPOSITORY.partition('/')[2]}"


def _is_in_doubt(candidate: Candidate) -> bool:
    """The model knows only English, and finds all texts in another script alike."""
    text = candidate.texts[1]
    return candidate.score < SURE and len(text.encode()) < 1.1 * len(text)


def _accepted(folder: Path, candidates: Sequence[Candidate]) -> list[Candidate]:
    tokenizer, session = _model(folder)

    @functools.cache
    def embed(text: str) -> np.ndarray:
        # One at a time: a quantised model scales its activations over the whole batch.
        ids = np.array([tokenizer.encode(text).ids], np.int64)
        given = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        mean = session.run(None, given)[0][0].mean(axis=0)
        return np.asarray(mean / np.linalg.norm(mean))

    return [x for x in candidates if x.score + np.dot(*map(embed, x.texts)) >= JUDGED]


@functools.cache
def _model(folder: Path) -> tuple[Any, Any]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / _TOKENIZER))
    tokenizer.no_padding()
    tokenizer.enable_truncation(_MOST_TOKENS)
    return tokenizer, open_session((folder / _WEIGHTS).read_bytes())


def model_folder() -> Path:
    """The user's, or else one in the home, to which the model is downloaded on first use."""
    if given := settings.embedding_model():
        return Path(given).expanduser()
    folder = settings.home() / "embeddings" / _REVISION
    for name in (name for name in (_TOKENIZER, _WEIGHTS) if not (folder / name).is_file()):
        status(f"Downloading {name} of {_REPOSITORY}")
        download(_REPOSITORY, name, revision=_REVISION, waits=False, local_dir=folder)
    return folder
