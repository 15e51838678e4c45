"""The kinds of example. Each is a `Format`, in a module of its own."""

from collections.abc import Iterable
from dataclasses import replace

from ...experiment.specs import TaskSpec
from ...prompts.prompt import PLAIN_TEXT
from ...system.errors import ExperimentError
from ...vocabulary import ModelSpec
from ...vocabulary.huggingface.pretrained import open_pretrained
from .base import Attachment, Format
from .seq2seq import Seq2SeqFormat


def attachment_of(task: TaskSpec) -> Attachment | None:
    """That of the task's format, known without the configuration of its model."""
    return format_of(replace(task, model=ModelSpec())).attachment


def refuse_attachments(tasks: Iterable[TaskSpec], reader: str, fix: str) -> None:
    """Raises for a task with an attachment, which `reader` would drop."""
    for task in tasks:
        if found := attachment_of(task):
            raise ExperimentError(
                f"{task.name} is a {found.kind} task, and {reader} cannot carry its "
                f"{found.column.name}. {fix}, or leave the {found.kind} tasks out."
            )


def format_of(task: TaskSpec) -> Format:
    """The task's format. This reads the configuration of its model, if it has one."""
    model, cuts_end = task.model, task.prompt.cuts_end
    if model.name:
        refuse_attachments([task], f"the tokens of {model.name}", "Use the experiment's vocabulary")
        kind = open_pretrained(model.name, model.chat_template).prompt_format(model.prompt_format)
        if kind != "seq2seq":
            from .causal import CausalFormat
            from .text import TextFormat

            # A fitted input keeps its question when its answer needs the room too.
            cuts_end = cuts_end and not task.prompt.fit_length
            causal = TextFormat if task.prompt.shape == PLAIN_TEXT else CausalFormat
            return causal(replace(model, prompt_format=kind), cuts_end=cuts_end)
    if task.is_speech:
        from .speech import SpeechFormat

        return SpeechFormat(task.vocabulary, task, input_eos=task.input_eos, cuts_end=cuts_end)
    return Seq2SeqFormat(task.tokens, input_eos=task.input_eos, cuts_end=cuts_end)
