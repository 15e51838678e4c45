"""Which tokens and which prompt format a model is scored with."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from ..experiment.specs import Experiment, TaskSpec
from ..models.input_eos import decide_input_eos
from ..models.loading import ModelFiles
from ..models.records import read_format
from ..vocabulary import VocabularySpec
from ..vocabulary.huggingface.pretrained import open_pretrained
from ..vocabulary.huggingface.quiet import quiet_transformers
from ..vocabulary.spec import ModelSpec, PromptFormat


@dataclass(frozen=True)
class ScoredFormat:
    # Empty for Whisper, which reads no text, and for a model that has a `vocabulary`.
    model: ModelSpec = field(default_factory=ModelSpec)
    # The one that a T5 was trained with here.
    vocabulary: VocabularySpec | None = None
    input_eos: bool = False
    # A decoder-only model that nothing says was trained in any format.
    is_base_model: bool = False
    # One line for the user, if the model was trained in another format.
    note: str | None = None

    @property
    def is_decoder_only(self) -> bool:
        return self.model.prompt_format in ("completion", "chat")

    @property
    def prompt_format(self) -> PromptFormat | None:
        return "seq2seq" if self.vocabulary else self.model.prompt_format

    def apply(self, task: TaskSpec) -> TaskSpec:
        if task.is_speech:
            return replace(task, model=ModelSpec())
        # T0's cut at the end would take the place where a decoder-only model starts its answer.
        cuts_end = task.prompt.cuts_end and not self.is_decoder_only
        return replace(
            task,
            prompt=replace(task.prompt, cuts_end=cuts_end),
            model=self.model,
            vocabulary=self.vocabulary or task.vocabulary,
            input_eos=self.input_eos,
        )


def choose_format(
    model: str, experiment: Experiment, prompt_format: PromptFormat | None, input_eos: bool | None
) -> ScoredFormat:
    """The format is the given one, or else a checkpoint's, the TOML file's, or the model's own."""
    files = ModelFiles(model)
    with quiet_transformers():
        if files.is_whisper():
            return ScoredFormat()
    input_eos = decide_input_eos(model, chosen=input_eos, configured=experiment.input_eos)
    if (vocabulary := files.recorded_vocabulary()) and prompt_format in (None, "seq2seq"):
        return ScoredFormat(vocabulary=vocabulary.encoder.spec, input_eos=input_eos)
    recorded = read_format(files.location)
    source = recorded or experiment.model
    asked = prompt_format or source.prompt_format
    chosen, note = open_pretrained(model).prompt_format(asked), None
    if recorded and recorded.prompt_format != chosen:
        note = f"{model} was trained in the format {recorded.prompt_format}, not in {chosen}."
    is_base_model = chosen == "completion" and not (asked or _is_same(model, source.name))
    return ScoredFormat(
        ModelSpec(model, chosen, source.system), None, input_eos, is_base_model, note
    )


def _is_same(name: str, other: str) -> bool:
    return bool(other) and Path(name).expanduser().resolve() == Path(other).expanduser().resolve()
