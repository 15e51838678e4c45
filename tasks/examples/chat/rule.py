"""The one rule for tokens.

Before each trained answer comes the generation prompt for its history, and the loss is on all that
the model must then write, up to the token at which it stops. Answers share a sequence as long as
each one's prompt starts with the sequence so far, apart from empty reasoning blocks.
"""

import re
from contextlib import suppress
from typing import Any, NamedTuple

from ...prompts.conversation import Turn, is_trained
from ...system.errors import TemplateError
from ...vocabulary.huggingface.chat_template import Chat, ChatTemplate, Render
from ...vocabulary.huggingface.model_tokenizer import any_of
from ...vocabulary.huggingface.pretrained import Pretrained
from .abridging import Abridged
from .sequence import Note, Sequence

THINK = ("<think>", "</think>")
# Gemma 4's tags for reasoning. No other generation prompt has any but these and `THINK`.
_CHANNEL = ("<|channel>thought", "<channel|>")
# Tokens at which a model stops to wait for a tool's result, though its turn goes on.
_CALL_STOPS = ("<|call|>", "<|tool_response>", "<|eom_id|>")
# How many characters before a place can change the tokens after it.
REACH = 24
# With more answers than this, it pays to render a conversation abridged.
_MANY_ANSWERS = 12


def probe(*kinds: str, **kwargs: Any) -> Chat:
    """A conversation whose texts all start with `Zq`. A kind is a role, or an answer's parts."""
    turns = []
    for number, kind in enumerate(kinds):
        turn: Turn = {"role": kind, "content": f"Zq{number}text"}
        if kind == "tool":
            answered = number - 1 - max(n for n in range(number) if kinds[n] != "tool")
            if "call" in "".join(kinds):
                turn |= {"name": "Zq_function", "tool_call_id": f"call_{answered}"}
        elif kind == "inline":
            text = f"{THINK[0]}Zq{number}reasoning{THINK[1]}{turn['content']}"
            turn = {"role": "assistant", "content": text}
        elif kind not in ("system", "user", "assistant"):
            turn = {"role": "assistant", "content": turn["content"] * ("text" in kind)}
            if "reasoning" in kind:
                turn["reasoning_content"] = f"Zq{number}reasoning"
            for call in range(kind.count("call")):
                function = {"name": "Zq_function", "arguments": {"key": f"Zq{number}call{call}"}}
                made = {"id": f"call_{call}", "type": "function", "function": function}
                turn.setdefault("tool_calls", []).append(made)
        turns.append(turn)
    schema = {"type": "object", "properties": {"key": {"type": "string", "description": "A."}}}
    function = {"name": "Zq_function", "description": "Zq_tool", "parameters": schema}
    tools = [{"type": "function", "function": function}] if "call" in "".join(kinds) else None
    return Chat(turns, tools, kwargs)


class _Answer(NamedTuple):
    prompt: str
    # With its stop token.
    written: str
    ending: str
    notes: int


class Rule:
    def __init__(self, model: Pretrained) -> None:
        self.template: ChatTemplate = model.template
        self._tokenizer, source = model.tokenizer, model.chat_template or ""
        self.tags = opens, closes = _CHANNEL if _CHANNEL[0] in source else THINK
        opens, closes = re.escape(opens), re.escape(closes)
        self._empty_block = re.compile(rf"(?:{opens}\s*)?{closes}\s*")
        self._last_block = re.compile(rf"(?:{opens}\s*)?(?:{closes}\s*)?\Z")
        added = any_of(token for token in model.added_tokens if token.strip()).pattern[1:-1]
        # A turn marker may be ordinary text, such as `[INST]`, and not an added token.
        self._tag = re.compile(rf"{added}|<[^<>\s]+>|\[/?[A-Z_]+\]")

        text = self.template.render(probe("user", "assistant"))
        before, asked, rest = text.partition("Zq0text")
        header, answered, closing = rest.partition("Zq1text")
        if not (asked and answered) or "Zq1text" in closing:
            self.template.refuse("it does not write a question and then its answer, given as text")
        between = self._gap(probe("user", "assistant", "user"), "Zq1text", "Zq2text")
        stop = self._stop_in(closing, between, self._tag.findall(header)[1:])
        # What the template writes after the last answer's text, and the part after its stop token.
        self._closing, self._ending = closing, closing[len(stop) :] if stop else ""
        self._writes_stop = bool(stop)
        # GLM stops at the next turn's header. A template of plain words has no token to stop at.
        self.stop = stop or self._first_tag(between) or self.template.named.get("eos_token", "")
        result = self._gap(probe("user", "call", "tool"), "Zq1call0", "Zq2text")
        call = self._gap(probe("user", "call"), "Zq1call0").removesuffix(closing)
        self._call_stop = stop or self._first_tag(result.removeprefix(call)) or self.stop
        own = [each for each in _CALL_STOPS if each in source]
        self.stops = list(dict.fromkeys([self.stop, self._call_stop, *own]))
        # The template's text around the turns, without its default system turn.
        with_system = self._gap(probe("system", "user"), "", "Zq1text")
        self.frame_text = "".join([with_system or before, header, closing, between])

    def sequences(self, chat: Chat, render: Render | None = None) -> list[Sequence]:
        """`render` stands in for the template's own."""
        render, turns = render or self.template.render, chat.turns
        # An answer that opens a conversation has no prompt, so it is only context.
        trained = [n for n, turn in enumerate(turns) if n and is_trained(turn)]
        if not (answers := self._answers(chat, trained, render)):
            self.template.refuse("it has no prompt for an answer that opens a conversation")
        notes = 0
        if chat.tools:
            bare = render(Chat(turns[: trained[0]], None, chat.kwargs), prompt=True)
            notes = Note.LOST_TOOLS * (bare == answers[0].prompt)
        groups = [answers[:1]]
        for answer in answers[1:]:
            if not self._leads_to(groups[-1][-1], answer.prompt):
                groups.append([])
                notes |= Note.SPLIT
            groups[-1].append(answer)
        return [self._sequence(group, notes) for group in groups]

    def opening(self, prompt: str) -> str:
        """The reasoning block, open or closed, at the end of a generation prompt."""
        found = self._last_block.search(prompt, max(0, len(prompt) - 2 * REACH))
        return found[0] if found else ""

    def _answers(self, chat: Chat, numbers: list[int], render: Render) -> list[_Answer]:
        starts = [chat._replace(turns=chat.turns[: n + 1]) for n in numbers]
        if len(starts) > _MANY_ANSWERS:
            with suppress(TemplateError):
                abridged = Abridged(render, chat)
                answers = [self._answer(start, abridged) for start in starts]
                if answers[-1] == self._answer(starts[-1], render):
                    return answers
        return [self._answer(start, render) for start in starts]

    def _answer(self, chat: Chat, render: Render) -> _Answer:
        """The last turn, as the model would write it."""
        *history, turn = chat.turns
        prompt = render(chat._replace(turns=history), prompt=True)
        text = self._written(chat, prompt, render)
        opening, (opens, closes) = self.opening(prompt), self.tags
        reasoning, is_printed = turn.get("reasoning_content", ""), False
        if reasoning:
            bare = {k: v for k, v in turn.items() if k not in ("reasoning_content", "thinking")}
            is_printed = text != self._written(
                chat._replace(turns=[*history, bare]), prompt, render
            )
        elif THINK[1] in (turn["content"] or ""):
            reasoning = turn["content"].rpartition(THINK[1])[0].replace(THINK[0], "", 1).strip()
            is_printed = THINK[1] in text and reasoning in text
        is_missing, notes = bool(reasoning.strip()) and not is_printed, 0

        if closes in opening and text.startswith(opening):
            text, notes = text[len(opening) :], Note.LOST_REASONING * is_missing
        elif closes in opening:
            text = text.partition(closes)[2].lstrip() if closes in text else text
            notes = Note.LOST_REASONING * bool(reasoning.strip())
        elif is_missing or (opening and closes not in text):
            empty = self._empty_block.match(text)
            text = text[empty.end() :] if empty else text.lstrip("\n") if reasoning else text
            text = f"{reasoning.strip()}\n{closes}\n\n{text}"
            text, notes = text if opening else f"{opens}\n{text}", Note.WROTE_REASONING * is_missing
        elif opening:
            text = text.removeprefix(opening if text.startswith(opening) else opens)

        if self._writes_stop and text.endswith(self._closing.lstrip()):
            return _Answer(prompt, text.removesuffix(self._ending), self._ending, notes)
        if not text.endswith(tuple(self.stops)):
            text += self._call_stop if "tool_calls" in turn else self.stop
        return _Answer(prompt, text, "", notes)

    def _written(self, chat: Chat, prompt: str, render: Render) -> str:
        """What the template writes for the last turn, from any reasoning block on."""
        head, whole = prompt.removesuffix(self.opening(prompt)), render(chat)
        if whole.startswith(head.rstrip()):
            return whole.removeprefix(head if whole.startswith(head) else head.rstrip())
        if chat.turns[:-1] == probe("user").turns:
            self.template.refuse("its generation prompt is not how it starts an answer")
        # It writes the history otherwise once this answer follows, so take the answer alone.
        asked = chat._replace(turns=probe("user").turns)
        alone = asked._replace(turns=[*asked.turns, chat.turns[-1]])
        return self._written(alone, render(asked, prompt=True), render)

    def _leads_to(self, answer: _Answer, prompt: str) -> bool:
        """Whether a later prompt holds this answer in its own context, and in the same tokens."""
        if not self._bare(prompt).startswith(self._bare(answer.prompt + answer.written)):
            return False
        if self._empty_block.match(self.opening(answer.prompt) + answer.written):
            return True
        encode, tail = self._tokenizer.encode, answer.prompt[-REACH:]
        return encode(tail + answer.written[:REACH])[: len(ids := encode(tail))] == ids

    def _sequence(self, answers: list[_Answer], notes: int) -> Sequence:
        *earlier, last = answers
        text, places = last.prompt, [0]
        for answer in earlier:
            opening = self.opening(answer.prompt)
            start = self._place(text, answer.prompt.removesuffix(opening))
            if text.startswith(opening, start):
                start += len(opening)
            elif empty := self._empty_block.match(text, start):
                start = empty.end()
            places += [start, self._place(text, answer.prompt + answer.written)]
            notes |= answer.notes
        pieces = [text[a:b] for a, b in zip(places, [*places[1:], len(text)], strict=True)]
        return Sequence([*pieces, last.written], last.ending, int(notes | last.notes))

    def _bare(self, text: str) -> str:
        start = self._first_block(text)
        return text[:start] + self._empty_block.sub("", text[start:])

    def _first_block(self, text: str) -> int:
        """No empty block starts before this. Finding it is many times faster than the pattern."""
        return len(text.partition(self.tags[1])[0].rstrip().removesuffix(self.tags[0]))

    def _place(self, text: str, start: str) -> int:
        """Where `start` ends in a text that starts with it, apart from empty reasoning blocks."""
        if text.startswith(start):
            return len(start)
        place = len(self._bare(start))
        for block in self._empty_block.finditer(text, self._first_block(text)):
            if block.start() >= place:
                break
            place += len(block[0])
        return place

    def _stop_in(self, closing: str, between: str, header_tags: list[str]) -> str:
        """The start of `closing` up to its first tag, and the tags after it that end every turn."""
        end = 0
        for tag in self._tag.finditer(closing):
            goes_on = tag.start() == end and between.startswith(closing[: tag.end()])
            if tag[0] in header_tags or (end and not goes_on):
                break
            end = tag.end()
        return closing[:end]

    def _first_tag(self, text: str) -> str:
        tag = self._tag.search(text)
        return text[: tag.end()] if tag else ""

    def _gap(self, chat: Chat, left: str, right: str = "\0") -> str:
        """The rendered text from `left` to `right` or the end. Empty if there is none."""
        with suppress(TemplateError):
            text = self.template.render(chat)
            return (text.partition(left)[2] if left else text).partition(right)[0]
        return ""
