"""The kinds of example. Each is a `Format`, in a module of its own."""

from dataclasses import replace

from ...experiment.specs import TaskSpec, refuse_speech
from ...vocabulary.huggingface.pretrained import open_pretrained
from .base import Format
from .seq2seq import Seq2SeqFormat


def format_of(task: TaskSpec) -> Format:
    """The task's format. This reads the configuration of its model, if it has one."""
    model, cuts_end = task.model, task.prompt.cuts_end
    if model.name:
        refuse_speech([task], f"the tokens of {model.name}", "Use the experiment's vocabulary")
        kind = open_pretrained(model.name).prompt_format(model.prompt_format)
        if kind != "seq2seq":
            from .causal import CausalFormat

            # A fitted input keeps its question when its answer needs the room too.
            cuts_end = cuts_end and not task.prompt.fit_length
            return CausalFormat(replace(model, prompt_format=kind), cuts_end=cuts_end)
    if task.is_speech:
        from .speech import SpeechFormat

        return SpeechFormat(task.vocabulary, task, input_eos=task.input_eos, cuts_end=cuts_end)
    return Seq2SeqFormat(task.tokens, input_eos=task.input_eos, cuts_end=cuts_end)
