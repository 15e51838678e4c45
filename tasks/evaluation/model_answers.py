"""Asks a model for its answers. The ids, and the cut of a long input, are the task's `Format`'s."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow as pa

from ..examples.arrays import IDS
from ..examples.chat.rule import THINK
from ..examples.kinds.base import Format
from ..examples.kinds.causal import CausalFormat
from ..examples.lengths import UNLIMITED_MODEL_LENGTH, length_for
from ..experiment.specs import TaskSpec
from ..models.backend import Advance, Backend, ModelOptions, Query, Stop
from ..models.speech_model import SpeechModel
from ..prompts.conversation import Conversation
from ..system.errors import EvaluationError, ModelError, TemplateError, option
from ..system.randomness import derive_key
from ..vocabulary.tokenizer import Ids
from .metrics.final_answers import without_reasoning
from .results import Answer
from .run import Answerer
from .split import EvalExample, EvalSplit

# Room for a model that says more than the references do.
_LEAST_NEW_TOKENS = 256
_REASONING_TOKENS = 8192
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
    options: ModelOptions
    # False for a base model, which was not trained to end an answer with EOS.
    scores_end: bool = True

    def __call__(self, split: EvalSplit) -> Answerer:
        return Answerer(self._answer)

    def _answer(
        self, split: EvalSplit, examples: list[EvalExample], advance: Advance
    ) -> Iterable[Answer]:
        model = self.load()
        _check_model_suits_task(isinstance(model, SpeechModel), split.task)
        if not isinstance(model, SpeechModel):
            ask = self._rank if split.task.score_eval else self._generate
            return ask(model, split, examples, advance)
        if self.options.temperature:
            raise EvaluationError(f"Whisper is not sampled. Leave out {option('temperature')}.")
        clips = (split.reader.rows.audio(example.row) for example in examples)
        heard = zip(examples, model.transcribe(clips, advance), strict=True)
        return (
            Answer(example.row, text, truncated=is_cut, unfinished=not has_ended)
            for example, (text, is_cut, has_ended) in heard
        )

    def _rank(
        self, model: Backend, split: EvalSplit, examples: list[EvalExample], advance: Advance
    ) -> Iterator[Answer]:
        questions = list(_questions(split, examples))
        if not self.scores_end:
            for each in questions:
                # An empty choice keeps its end token, which is all that it can be scored by.
                each.choices = {position: ids[:-1] or ids for position, ids in each.choices.items()}
        longest = [max(map(len, each.choices.values())) for each in questions]
        queries, truncated = self._fit(model, split, questions, longest)
        scored = (
            (position, score, len(ids))
            for question, query, own in zip(
                questions, queries, model.score(queries, advance), strict=True
            )
            for position, ids, score in zip(question.choices, query.choices, own, strict=True)
        )
        for example in examples:
            _, scores, tokens = zip(
                *sorted(islice(scored, len(example.truth.choices))), strict=True
            )
            row, repeat = example.key
            yield Answer(row, None, list(scores), list(tokens), row in truncated, repeat=repeat)

    def _generate(
        self, model: Backend, split: EvalSplit, examples: list[EvalExample], advance: Advance
    ) -> Iterator[Answer]:
        format, stop = split.reader.format, Stop()
        if isinstance(format, CausalFormat):
            # A model that was not trained to end with EOS would go on to invent examples.
            is_plain = format.tokens.prompt_format == "completion"
            stop = Stop(format.encoder.end_ids, is_plain and split.has_one_line_references)
        wanted = self.options.max_new_tokens or new_tokens_for(split, model.positions)
        questions = list(_questions(split, examples))
        queries, truncated = self._fit(model, split, questions, [wanted] * len(questions))
        temperature, seed = self.options.temperature, self.options.seed
        # Servers take a seed of 31 bits.
        seeds = (derive_key("samples", seed, split.key, x.key) % 2**31 for x in examples)
        queries = [replace(x, temperature=temperature, seed=next(seeds)) for x in queries]
        generated = model.generate(queries, stop, advance)
        for (row, repeat), query, each in zip(
            (x.key for x in examples), queries, generated, strict=True
        ):
            text, reply = _decoded(format, query.context, each.ids)
            text = text.partition("\n")[0].strip() if stop.line_feed else text
            yield Answer(row, text, None, None, row in truncated, not each.finished, repeat, reply)

    def _fit(
        self, model: Backend, split: EvalSplit, questions: list[_Question], wanted: list[int]
    ) -> tuple[list[Query], set[int]]:
        """Queries with as much of the `wanted` room as there is, and the rows that were cut."""
        format, positions = split.reader.format, model.positions
        special, is_causal = format.tokenizer.special, format.is_decoder_only
        before, after = ((), ()) if is_causal else (special.before_input, special.after_input)
        limit = self.options.max_input_tokens or positions or UNLIMITED_MODEL_LENGTH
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
    answer = length_for(split.longest_reference + 1, least=_LEAST_NEW_TOKENS, most=most)
    return min(most, answer + _REASONING_TOKENS) if _reasoning(split.reader.format) else answer


def _reasoning(format: Format) -> tuple[str, str] | None:
    """The texts that open and close the model's reasoning."""
    return format.encoder.reasoning if isinstance(format, CausalFormat) else None


def _decoded(format: Format, context: Ids, ids: Ids) -> tuple[str, str | None]:
    """The whole text and, for a model that reasons, its reply."""
    if not (isinstance(format, CausalFormat) and (marks := format.encoder.reasoning)):
        return format.tokenizer.decode(ids).strip(), None
    tokenizer = format.encoder.tokenizer
    # The marks may be special tokens, and the prompt may have opened the reasoning.
    text = tokenizer.decode_verbatim(ids)
    is_open = tokenizer.decode_verbatim(context).rstrip().endswith(marks[0].strip())
    reply = without_reasoning(marks[0] * is_open + text, [[mark.strip() for mark in marks]])
    return text.strip(), tokenizer.decode(tokenizer.encode(reply)).strip()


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
        # Training switches thinking on for an answer with reasoning, so we ask in the same way.
        last = conversation.turns[-1]
        reasons = "reasoning_content" in last or THINK[1] in (last["content"] or "")
        stand_in = _ANY_ANSWER.join(THINK) * reasons + _ANY_ANSWER
        for position, text in enumerate(example.truth.choices if ranks else [stand_in]):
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
