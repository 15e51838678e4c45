"""Asks a model for its answers. The ids, and the cut of a long input, are the task's `Format`'s."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from ..errors import EvaluationError, ModelError, option
from ..examples.kinds.causal import CausalFormat
from ..examples.lengths import UNLIMITED_MODEL_LENGTH, length_for
from ..experiment.specs import TaskSpec
from ..models.backend import Advance, Backend, Request, Stop
from ..models.options import check_positive
from ..models.speech_model import SpeechModel
from ..vocabulary.tokenizer import Ids
from .results import Answer
from .run import Answerer
from .split import EvalExample, EvalSplit

Model = Backend | SpeechModel
# Room for a model that says more than the references do.
LEAST_NEW_TOKENS = 256


@dataclass(frozen=True)
class AnswerOptions:
    """All that decides an answer, apart from the model and the task."""

    # None: all that the model has positions for.
    max_input_tokens: int | None = None
    # None: enough for the references.
    max_new_tokens: int | None = None
    # False for a base model, which was not trained to end an answer with EOS.
    scores_end: bool = True

    def __post_init__(self) -> None:
        check_positive(max_input_tokens=self.max_input_tokens, max_new_tokens=self.max_new_tokens)


def ask(
    model: Callable[[], Model], answer_options: AnswerOptions
) -> Callable[[EvalSplit], Answerer]:
    """`model` is called only when an answer is needed."""
    return lambda split: Answerer(partial(_answer, model, answer_options, split))


def _answer(
    load: Callable[[], Model],
    answer_options: AnswerOptions,
    split: EvalSplit,
    examples: list[EvalExample],
    advance: Advance,
) -> list[Answer]:
    model = load()
    _check_model_suits_task(model, split.task)
    rows = [example.row for example in examples]
    if isinstance(model, SpeechModel):
        heard = model.transcribe(map(split.audio, rows), answer_options.max_new_tokens, advance)
        return [
            Answer(row, each.text, truncated=each.truncated, unfinished=each.unfinished)
            for row, each in zip(rows, heard, strict=True)
        ]
    return (_rank if split.task.score_eval else _generate)(
        model, split, rows, answer_options, advance
    )


def new_tokens_for(split: EvalSplit, positions: int | None = None) -> int:
    """The default limit of a generated answer."""
    most = positions or UNLIMITED_MODEL_LENGTH
    return length_for(split.longest_reference + 1, least=LEAST_NEW_TOKENS, most=most)


def _rank(
    model: Backend,
    split: EvalSplit,
    rows: list[int],
    answer_options: AnswerOptions,
    advance: Advance,
) -> list[Answer]:
    examples = split.encoded(rows, ["inputs", "choice_ids"])
    choices = [
        # An empty choice keeps its end token, which is all that it can be scored by.
        [tuple(ids if answer_options.scores_end else ids[:-1] or ids) for ids in own]
        for own in examples["choice_ids"].to_pylist()
    ]
    longest = [max(map(len, own)) for own in choices]
    fitted, cut = _fit(model, split, examples, longest, answer_options)
    requests = [
        Request(context, room, tuple(ids[:room] for ids in own))
        for (context, room), own in zip(fitted, choices, strict=True)
    ]
    scores = model.score(requests, advance)
    return [
        Answer(
            rows[at],
            scores=scores[at],
            tokens=list(map(len, request.choices)),
            truncated=cut[at] or request.room < longest[at],
        )
        for at, request in enumerate(requests)
    ]


def _generate(
    model: Backend,
    split: EvalSplit,
    rows: list[int],
    answer_options: AnswerOptions,
    advance: Advance,
) -> list[Answer]:
    format, stop = split.format, Stop()
    if isinstance(format, CausalFormat):
        # A model that was not trained to end with EOS would go on to invent examples.
        is_plain = format.tokens.prompt_format == "completion"
        stop = Stop(format.encoder.end_ids, line_feed=is_plain and split.has_one_line_references)
    wanted = answer_options.max_new_tokens or new_tokens_for(split, model.positions)
    fitted, cut = _fit(
        model, split, split.encoded(rows, ["inputs"]), [wanted] * len(rows), answer_options
    )
    generated = model.generate([Request(*each) for each in fitted], stop, advance)
    answers = []
    for row, each, truncated in zip(rows, generated, cut, strict=True):
        text = format.tokenizer.decode(each.ids).strip()
        text = text.partition("\n")[0].strip() if stop.line_feed else text
        answers.append(Answer(row, text, truncated=truncated, unfinished=not each.finished))
    return answers


def _fit(
    model: Backend,
    split: EvalSplit,
    examples: pa.Table,
    wanted: list[int],
    answer_options: AnswerOptions,
) -> tuple[list[tuple[Ids, int]], list[bool]]:
    """Each context, with room for as many of the `wanted` tokens as fit; and whether it was cut."""
    tokenizer, is_causal = split.format.tokenizer, split.format.is_decoder_only
    special, positions = tokenizer.special, model.positions
    before, after = ((), ()) if is_causal else (special.before_input, special.after_input)
    limit = answer_options.max_input_tokens or positions or UNLIMITED_MODEL_LENGTH
    limits = np.full(len(wanted), min(limit, positions or limit) - len(before + after))
    if limits[0] <= split.task.input_eos:
        raise ModelError(
            f"Special tokens alone would fill {option('max_input_tokens', limit)}. "
            f"Allow at least {len(before + after) + split.task.input_eos + 1}."
        )
    if is_causal and positions:
        # Input and answer share the model's positions. The input always gets at least half.
        limits = np.minimum(limits, np.maximum(positions - np.array(wanted), positions // 2))
    examples = split.cut_inputs(examples, limits)
    fitted = []
    for ids, room in zip(examples["inputs"].to_pylist(), wanted, strict=True):
        context = (*before, *ids, *after) or (tokenizer.eos_id,)  # Attention needs one token.
        used = len(context if is_causal else special.before_target)
        fitted.append((context, min(room, positions - used) if positions else room))
    return fitted, examples["truncated_inputs"].to_pylist()


def _check_model_suits_task(model: Model, task: TaskSpec) -> None:
    dataset, is_whisper = task.dataset, isinstance(model, SpeechModel)
    if task.is_speech and not is_whisper:
        raise EvaluationError(
            f"{dataset.label} is a speech dataset, but the model reads only text. Use a Whisper "
            f"model, such as openai/whisper-tiny, or give answers with {option('predictions')}."
        )
    if is_whisper and not task.is_speech:
        raise EvaluationError(
            f"{dataset.label} has no audio, and a Whisper model reads no text. "
            "Use a text model, such as google/flan-t5-small, or name only speech tasks."
        )
    if is_whisper and task.score_eval:
        raise EvaluationError(
            f"A Whisper model only transcribes, so it cannot rank the choices of {dataset.label}. "
            "Name tasks whose target is the transcript, or give answers with "
            f"{option('predictions')}."
        )
