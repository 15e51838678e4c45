"""Asks a model for its answers. The ids, and the cut of a long input, are the task's `Format`'s."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from ..examples.arrays import IDS
from ..examples.kinds.causal import CausalFormat
from ..examples.lengths import UNLIMITED_MODEL_LENGTH, length_for
from ..experiment.specs import TaskSpec
from ..models.backend import Advance, Backend, Query, Stop
from ..models.speech_model import SpeechModel
from ..prompts.conversation import Conversation
from ..system.errors import EvaluationError, ModelError, TemplateError, option
from ..vocabulary.tokenizer import Ids
from .results import Answer
from .run import Answerer
from .split import EvalExample, EvalSplit

# Room for a model that says more than the references do.
_LEAST_NEW_TOKENS = 256
_ANY_ANSWER = "a"


@dataclass
class _Question:
    """What a model reads of a row before it answers."""

    row: int
    # What the context is made again from, if it is too long.
    conversation: Conversation
    context: np.ndarray | list[int]
    # By position, the choices that follow this context.
    choices: dict[int, Ids]


@dataclass(frozen=True)
class ModelAnswers:
    """A model, and all else that decides its answers to a task."""

    # Called only when an answer is needed.
    load: Callable[[], Backend | SpeechModel]
    # None: all that the model has positions for.
    max_input_tokens: int | None = None
    # None: enough for the references.
    max_new_tokens: int | None = None
    # False for a base model, which was not trained to end an answer with EOS.
    scores_end: bool = True

    def __call__(self, split: EvalSplit) -> Answerer:
        return Answerer(partial(self._answer, split))

    def _answer(
        self, split: EvalSplit, examples: list[EvalExample], advance: Advance
    ) -> list[Answer]:
        model = self.load()
        _check_model_suits_task(isinstance(model, SpeechModel), split.task)
        if not isinstance(model, SpeechModel):
            ask = self._rank if split.task.score_eval else self._generate
            return ask(model, split, examples, advance)
        clips = (split.reader.rows.audio(example.row) for example in examples)
        heard = model.transcribe(clips, self.max_new_tokens, advance)
        return [
            Answer(example.row, each.text, truncated=each.truncated, unfinished=each.unfinished)
            for example, each in zip(examples, heard, strict=True)
        ]

    def _rank(
        self, model: Backend, split: EvalSplit, examples: list[EvalExample], advance: Advance
    ) -> list[Answer]:
        questions = list(_questions(split, examples))
        if not self.scores_end:
            for each in questions:
                # An empty choice keeps its end token, which is all that it can be scored by.
                each.choices = {position: ids[:-1] or ids for position, ids in each.choices.items()}
        longest = [max(map(len, each.choices.values())) for each in questions]
        queries, truncated = self._fit(model, split, questions, longest)
        scores = {example.row: [0.0] * len(example.truth.choices) for example in examples}
        tokens = {example.row: [0] * len(example.truth.choices) for example in examples}
        found = model.score(queries, advance)
        for question, query, own in zip(questions, queries, found, strict=True):
            for position, ids, score in zip(question.choices, query.choices, own, strict=True):
                scores[question.row][position], tokens[question.row][position] = score, len(ids)
        return [Answer(row, None, scores[row], tokens[row], row in truncated) for row in scores]

    def _generate(
        self, model: Backend, split: EvalSplit, examples: list[EvalExample], advance: Advance
    ) -> list[Answer]:
        format, stop = split.reader.format, Stop()
        if isinstance(format, CausalFormat):
            # A model that was not trained to end with EOS would go on to invent examples.
            is_plain = format.tokens.prompt_format == "completion"
            stop = Stop(format.encoder.end_ids, is_plain and split.has_one_line_references)
        wanted = self.max_new_tokens or new_tokens_for(split, model.positions)
        questions = list(_questions(split, examples))
        queries, truncated = self._fit(model, split, questions, [wanted] * len(questions))
        answers = []
        for example, each in zip(examples, model.generate(queries, stop, advance), strict=True):
            row, text = example.row, format.tokenizer.decode(each.ids).strip()
            text = text.partition("\n")[0].strip() if stop.line_feed else text
            answers.append(
                Answer(row, text, truncated=row in truncated, unfinished=not each.finished)
            )
        return answers

    def _fit(
        self, model: Backend, split: EvalSplit, questions: list[_Question], wanted: list[int]
    ) -> tuple[list[Query], set[int]]:
        """Queries with as much of the `wanted` room as there is, and the rows that were cut."""
        format, positions = split.reader.format, model.positions
        special, is_causal = format.tokenizer.special, format.is_decoder_only
        before, after = ((), ()) if is_causal else (special.before_input, special.after_input)
        limit = self.max_input_tokens or positions or UNLIMITED_MODEL_LENGTH
        limits = np.full(len(wanted), min(limit, positions or limit) - len(before + after))
        least = 1 + split.task.input_eos
        if isinstance(format, CausalFormat):
            least = len(format.encoder.encode(Conversation.of_pair("a", _ANY_ANSWER)).context)
        if limits[0] < least:
            raise ModelError(
                f"The prompt format alone would fill {option('max_input_tokens', limit)}. "
                f"Allow at least {len(before + after) + least}."
            )
        if is_causal and positions:
            # Input and answer share the model's positions. The input always gets at least half.
            limits = np.minimum(limits, np.maximum(positions - np.array(wanted), positions // 2))
        inputs = pa.table({"inputs": pa.array([each.context for each in questions], IDS)})
        cut = format.cut(
            inputs, {"inputs": limits}, lambda at: [questions[n].conversation for n in at]
        )
        queries, truncated = [], set()
        for question, short, room in zip(questions, cut.to_pylist(), wanted, strict=True):
            # Attention needs one token.
            context = (*before, *short["inputs"], *after) or (format.tokenizer.eos_id,)
            if positions:
                room = min(room, positions - len(context if is_causal else special.before_target))
            choices = question.choices.values()
            queries.append(Query(context, room, tuple(ids[:room] for ids in choices)))
            if short["truncated_inputs"] or any(len(ids) > room for ids in choices):
                truncated.add(question.row)
        return queries, truncated


def new_tokens_for(split: EvalSplit, positions: int | None = None) -> int:
    """The default limit of a generated answer."""
    most = positions or UNLIMITED_MODEL_LENGTH
    return length_for(split.longest_reference + 1, least=_LEAST_NEW_TOKENS, most=most)


def _questions(split: EvalSplit, examples: list[EvalExample]) -> Iterator[_Question]:
    """One for each example, unless its choices follow different contexts."""
    reader, ranks = split.reader, split.task.score_eval
    rows = [example.row for example in examples]
    conversations = reader.conversations(rows)
    if not isinstance(reader.format, CausalFormat):
        table = reader.of_rows(np.array(rows), ["inputs", *["choice_ids"] * ranks]).table
        for row, conversation, ids in zip(rows, conversations, table.to_pylist(), strict=True):
            choices = dict(enumerate(map(tuple, ids.get("choice_ids", ()))))
            yield _Question(row, conversation, ids["inputs"], choices)
        return
    # A chat template may choose its header by the answer, so the right one must not be encoded.
    for example, conversation in zip(examples, conversations, strict=True):
        by_context: dict[bytes, _Question] = {}
        for position, text in enumerate(example.truth.choices if ranks else [_ANY_ANSWER]):
            try:
                ids = reader.format.encoder.encode(answered := conversation.with_answer(text))
            except TemplateError as error:
                raise TemplateError(f"{split.key}, row {example.row}: {error}") from error
            new = _Question(example.row, answered, ids.context, {})
            question = by_context.setdefault(ids.context.tobytes(), new)
            if ranks:
                question.choices[position] = tuple(ids.answer.tolist())
        yield from by_context.values()


def _check_model_suits_task(is_whisper: bool, task: TaskSpec) -> None:
    dataset = task.dataset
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
