"""The length limits that a user gives. The prompt format decides which of them apply."""

from dataclasses import dataclass

from ..vocabulary.pretrained import ModelSpec, PromptFormat, open_pretrained

_LENGTH = 2048


def default_length(model: ModelSpec) -> int:
    """The default length of a decoder-only model's whole example, the same as in `train`."""
    return min(_LENGTH, open_pretrained(model.name).positions or _LENGTH)


def prompt_format_of(model: ModelSpec) -> PromptFormat:
    """The model's prompt format, from its configuration. Without a model it is `seq2seq`."""
    if not model.name:
        return "seq2seq"
    return open_pretrained(model.name).prompt_format(model.prompt_format)


@dataclass(frozen=True, kw_only=True)
class Limits:
    inputs_length: int = 1024
    targets_length: int = 256
    # The length of a whole example, for a decoder-only model.
    length: int | None = None

    def by_side(self, model: ModelSpec) -> dict[str, int]:
        """The limits in the form that `Format.cut` takes."""
        if prompt_format_of(model) == "seq2seq":
            return {"inputs": self.inputs_length, "targets": self.targets_length}
        return {"tokens": self.length or default_length(model)}
