"""Evaluates a model from the Hub or a folder, in the format that it was trained in."""

import functools
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ..examples.fingerprints import digest
from ..examples.kinds.causal import CausalFormat
from ..experiment.specs import Experiment, TaskSpec
from ..models.backend import Backend, ModelOptions
from ..models.input_eos import decide_input_eos
from ..models.loading import ModelFiles, load_model, model_fingerprint
from ..models.records import read_format
from ..models.speech_model import SpeechModel
from ..system.errors import ModelError, option
from ..vocabulary import VocabularySpec
from ..vocabulary.huggingface.pretrained import open_pretrained
from ..vocabulary.spec import ModelSpec, PromptFormat
from .model_answers import ModelAnswers
from .processes import evaluate_shared, joined_processes
from .results import Results
from .saved.folder import saving_in
from .saved.results_file import ResultsFile
from .selection import TaskSelection


class _ScoredFormat:
    """The format is the given one, or else a checkpoint's, the TOML file's, or the model's own."""

    # Empty for Whisper, which reads no text, and for a model that has a `vocabulary`.
    model = ModelSpec()
    # The one that a T5 was trained with here.
    vocabulary: VocabularySpec | None = None
    name: PromptFormat | None = None
    input_eos = False
    # A decoder-only model that nothing says was trained in any format.
    is_base_model = False

    def __init__(
        self, model: str, experiment: Experiment, given: PromptFormat | None, input_eos: bool | None
    ) -> None:
        files, self.warnings = ModelFiles(model), list[str]()
        if files.is_whisper():
            return
        self.input_eos = decide_input_eos(model, chosen=input_eos, configured=experiment.input_eos)
        if (vocabulary := files.recorded_vocabulary()) and given in (None, "seq2seq"):
            self.name, self.vocabulary = "seq2seq", vocabulary.encoder.spec
            return
        recorded = read_format(files.location)
        source = recorded or experiment.model
        asked = given or source.prompt_format
        self.name = open_pretrained(model, source.chat_template).prompt_format(asked)
        self.model = replace(source, name=model, prompt_format=self.name)
        is_named = source.name and _resolved(source.name) == _resolved(model)
        self.is_base_model = self.name == "completion" and not (asked or is_named)
        if recorded and (trained := recorded.prompt_format) != self.name:
            self.warnings += [f"{model} was trained in the format {trained}, not in {self.name}."]

    def apply(self, task: TaskSpec) -> TaskSpec:
        if task.is_speech:
            return replace(task, model=ModelSpec())
        vocabulary = self.vocabulary or task.vocabulary
        return replace(task, model=self.model, vocabulary=vocabulary, input_eos=self.input_eos)


def evaluate_model(
    selection: TaskSelection,
    model: str,
    options: ModelOptions,
    out: Path | None,
    prompt_format: PromptFormat | None,
    input_eos: bool | None,
) -> Results:
    """With several processes, only the first returns any results."""
    with joined_processes() as processes, ExitStack() as stack:
        format = _ScoredFormat(model, selection.experiment, prompt_format, input_eos)
        options, saved = processes.on_own_device(options), None

        def open_folder() -> None:
            nonlocal saved
            if out and processes.is_first:
                setup = _setup(model, options, format, selection.orders)
                saved = stack.enter_context(saving_in(out, ResultsFile(model, setup, format.name)))

        processes.from_each(open_folder)
        load = functools.cache(lambda: _load(model, options, format))
        answers = ModelAnswers(load, options, scores_end=not format.is_base_model)
        selection = replace(selection, tasks=list(map(format.apply, selection.tasks)))
        results = evaluate_shared(selection, answers, saved, processes)
    if not processes.is_first:
        return Results(is_main_process=False)
    warnings = format.warnings + (saved.warnings if saved else [])
    return Results(results.tasks, results.failures, warnings, format.name, format.input_eos)


def _setup(
    model: str, options: ModelOptions, format: _ScoredFormat, orders: int
) -> dict[str, object]:
    """Batch size and device change no answer, so they may differ when a run resumes."""
    setup: dict[str, object] = {"model": model_fingerprint(model), "input_eos": format.input_eos}
    names = ["dtype", "max_input_tokens", "max_new_tokens"]
    names += ["temperature", "seed"] if options.temperature else []
    setup |= {name: getattr(options, name) for name in names}
    if format.name in ("completion", "chat") and not format.is_base_model:
        setup["prompt format"] = digest(CausalFormat(format.model).encoder.recipe)
    if options.endpoint:  # Not its address, which may change.
        setup |= {"served name": options.served_name or model, "dtype": None}
    return setup | ({"orders": True} if orders > 1 else {})


def _load(model: str, options: ModelOptions, format: _ScoredFormat) -> Backend | SpeechModel:
    if not options.endpoint:
        return load_model(model, options)
    if format.name not in ("completion", "chat"):
        raise ModelError(f"{option('endpoint')} needs a decoder-only model, which {model} is not.")
    from ..models.served_backend import ServedBackend

    name = options.served_name or model
    pretrained = open_pretrained(model, format.model.chat_template)
    return ServedBackend(pretrained, options.endpoint, name, options.batch_size)


def _resolved(name: str) -> Path:
    return Path(name).expanduser().resolve()
