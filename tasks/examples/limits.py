"""The lengths that a user gives, of which the prompt format decides which apply."""

from dataclasses import dataclass

from ..vocabulary.pretrained import ModelSpec, PromptFormat, open_pretrained

_LENGTH = 2048


def default_length(model: ModelSpec) -> int:
    """Of a whole example for a decoder-only model, as `train` has it."""
    return min(_LENGTH, open_pretrained(model.name).positions or _LENGTH)


def prompt_format_of(model: ModelSpec) -> PromptFormat:
    """Reads the model's configuration, if there is a model."""
    if not model.name:
        return "seq2seq"
    return open_pretrained(model.name).prompt_format(model.prompt_format)


@dataclass(frozen=True, kw_only=True)
class Limits:
    inputs_length: int = 1024
    targets_length: int = 256
    # Of a whole example, for a decoder-only model.
    length: int | None = None

    def by_side(self, model: ModelSpec) -> dict[str, int]:
        """As `Format.cut` takes them."""
        if prompt_format_of(model) == "seq2seq":
            return {"inputs": self.inputs_length, "targets": self.targets_length}
        return {"tokens": self.length or default_length(model)}
