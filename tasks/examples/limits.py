"""The length limits that a user gives. The prompt format decides which of them apply."""

from ..system.errors import UsageError, option
from ..vocabulary.huggingface.pretrained import open_pretrained
from ..vocabulary.spec import ModelSpec, PromptFormat

T0_LENGTHS = {"inputs": 1024, "targets": 256}
_LENGTH = 2048
# The option that limits each side.
LENGTH_OPTIONS = {"inputs": "inputs_length", "targets": "targets_length", "tokens": "length"}


def prompt_format_of(model: ModelSpec) -> PromptFormat:
    """The model's prompt format, from its configuration. Without a model it is `seq2seq`."""
    if not model.name:
        return "seq2seq"
    return open_pretrained(model.name, model.chat_template).prompt_format(model.prompt_format)


def given_limits(
    model: ModelSpec, inputs_length: int | None, targets_length: int | None, length: int | None
) -> dict[str, int]:
    """The lengths that are given, by side. Refuses one that is for the other kind of model."""
    kind = prompt_format_of(model)
    given = {"inputs": inputs_length, "targets": targets_length, "tokens": length}
    limits = {side: limit for side, limit in given.items() if limit is not None}
    sides = ("inputs", "targets") if kind == "seq2seq" else ("tokens",)
    for side, limit in limits.items():
        if side not in sides:
            right = " and ".join(option(LENGTH_OPTIONS[each]) for each in sides)
            raise UsageError(
                f"{option(LENGTH_OPTIONS[side], limit)} has no effect in the format {kind}. "
                f"Use {right}."
            )
    return limits


def default_limits(model: ModelSpec) -> dict[str, int]:
    """The lengths that apply unless others are given, by side."""
    if prompt_format_of(model) == "seq2seq":
        return dict(T0_LENGTHS)
    return {"tokens": min(_LENGTH, open_pretrained(model.name).positions or _LENGTH)}
