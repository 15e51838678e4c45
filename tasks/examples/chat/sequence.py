"""The text of one training example, before it is tokenised."""

from enum import IntFlag, auto
from typing import NamedTuple


class Note(IntFlag):
    """What the encoder did to a conversation, or found in it."""

    JOINED_TURNS = auto()
    MOVED_SYSTEM = auto()
    ADDED_QUESTION = auto()
    RESULTS_AS_QUESTIONS = auto()
    ARGUMENTS_AS_TEXT = auto()
    CALLS_IN_SEQUENCE = auto()
    TEXT_BEFORE_CALL = auto()
    RENAMED_CALLS = auto()
    TOOLS_AS_TEXT = auto()
    THINKING_ON = auto()
    MOVED_REASONING = auto()
    WROTE_REASONING = auto()
    LOST_REASONING = auto()
    LOST_TOOLS = auto()
    # It is one of several sequences of its conversation.
    SPLIT = auto()
    FEW_SHOT = auto()


# Each completes "N conversations ...".
ADAPTED = {
    Note.JOINED_TURNS: "have turns of one role joined",
    Note.MOVED_SYSTEM: "have system text moved into a question",
    Note.ADDED_QUESTION: "get a question before their first answer",
    Note.RESULTS_AS_QUESTIONS: "have a tool result without a call given as the user's turn",
    Note.ARGUMENTS_AS_TEXT: "have a call's arguments passed as text",
    Note.CALLS_IN_SEQUENCE: "have parallel calls put in sequence",
    Note.TEXT_BEFORE_CALL: "have the text beside a call moved before it",
    Note.RENAMED_CALLS: "have their calls' ids replaced",
    Note.TOOLS_AS_TEXT: "have tools, calls and results written as text, in tags",
    Note.THINKING_ON: "have thinking switched on, for their reasoning",
    Note.MOVED_REASONING: "have reasoning moved from <think> tags to the template's own",
    Note.WROTE_REASONING: "have reasoning that the template leaves out written before the answer",
}
LOST = {
    Note.LOST_REASONING: "the reasoning of answers when thinking is off, so it is not trained",
    Note.LOST_TOOLS: "the list of tools that conversations have, so the model never sees it",
}


class Sequence(NamedTuple):
    # Context and answers in turn. The last is an answer, and all before it its generation prompt.
    pieces: list[str]
    # What follows the last answer's stop token, without a loss.
    ending: str = ""
    notes: int = 0
