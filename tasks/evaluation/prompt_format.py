"""Which prompt format a model is scored in."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from ..examples.causal import CausalFormat
from ..examples.encoded import ConversationEncoder
from ..experiment.specs import TaskSpec
from ..models.loading import ModelFiles
from ..models.recorded_format import read_format
from ..vocabulary.pretrained import ModelSpec, PromptFormat, open_pretrained


@dataclass(frozen=True)
class ScoredFormat:
    # An empty spec means plain text, fitted with the experiment's vocabulary.
    tokens: ModelSpec = field(default_factory=ModelSpec)
    # One line for the user, where the model may be meant for another format.
    note: str | None = None

    @property
    def encoder(self) -> ConversationEncoder | None:
        in_turns = self.tokens.prompt_format in ("completion", "chat")
        return CausalFormat(self.tokens).encoder if in_turns else None

    def apply(self, task: TaskSpec) -> TaskSpec:
        """The task with this model's tokenizer, so that fitting counts the right tokens."""
        return replace(task, model=ModelSpec() if task.is_speech else self.tokens)


def select_format(model: str, configured: ModelSpec, flag: PromptFormat | None) -> ScoredFormat:
    """The flag comes first, then the format saved in a checkpoint, then the TOML file's."""
    files = ModelFiles(model)
    recorded = read_format(files.location)
    source = recorded or configured
    chosen = flag or source.prompt_format
    if not chosen and not _same_model(model, configured.name):
        return ScoredFormat(note=_template_note(model, files))
    chosen, note = open_pretrained(model).prompt_format(chosen), None
    if recorded and recorded.prompt_format != chosen:
        note = f"{model} was trained in the format {recorded.prompt_format}, not in {chosen}."
    return ScoredFormat(ModelSpec(model, chosen, source.system), note)


def _same_model(name: str, other: str) -> bool:
    return bool(other) and Path(name).expanduser().resolve() == Path(other).expanduser().resolve()


def _template_note(model: str, files: ModelFiles) -> str | None:
    if not files.has_chat_template():
        return None
    return f"{model} has a chat template, but is scored on plain text. Add --prompt-format chat."
