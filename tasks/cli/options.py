"""Arguments that several commands share."""

from typing import Annotated

import typer

from ..experiment.files import FALLBACK, built_in_experiments, experiment_by_default
from ..experiment.loading import load
from ..experiment.specs import Experiment
from ..vocabulary.spec import PromptFormat
from .output import warn

DEFAULT_EXPERIMENT = FALLBACK
EXPERIMENT_HELP = (
    "The path of a CSV sheet or a TOML file, or a built-in experiment: d4, t0 or sample."
)


def default_experiment() -> str:
    return experiment_by_default()


def _experiment(context: typer.Context, name: str) -> str:
    source = context.get_parameter_source("experiment")
    return default_experiment() if source and source.name == "DEFAULT" else name


ExperimentOption = Annotated[
    str,
    typer.Option(
        "--experiment",
        "-e",
        metavar="EXPERIMENT",
        callback=_experiment,
        show_default=False,
        help=f"{EXPERIMENT_HELP} [default: $PROMPTMIX_EXPERIMENT, experiment.csv if it is in "
        f"this folder, or else {FALLBACK}]",
    ),
]
JsonOption = Annotated[
    bool, typer.Option("--json", help="Print the result as JSON instead of text.")
]
SplitOption = Annotated[
    str | None,
    typer.Option("--split", metavar="SPLIT", help="Work on this split only. [default: all]"),
]
NamesArgument = Annotated[
    list[str],
    typer.Argument(metavar="NAME", help="Tasks, mixtures or globs of either. `plan` lists them."),
]
MixtureArgument = Annotated[
    str, typer.Argument(metavar="MIXTURE", help="A mixture, a task or a glob. `plan` lists them.")
]
WorkersOption = Annotated[
    int | None,
    typer.Option(
        min=1,
        metavar="N",
        help="Processes to use. The result is the same for any number. [default: all cores]",
    ),
]
ModelOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Use this model's tokens: a name on the Hugging Face Hub, or a folder. Its weights "
        "are not read. [default: the experiment's model, or else its vocabulary]",
    ),
]
PromptFormatOption = Annotated[
    PromptFormat | None,
    typer.Option(
        help="How text becomes the model's tokens. [default: seq2seq for an encoder-decoder, chat "
        "for a model with a chat template, or else completion]"
    ),
]


def load_experiment(
    name: str, model: str | None = None, prompt_format: PromptFormat | None = None
) -> Experiment:
    """Loads it, and warns of anything in the user's own files that has no effect."""
    experiment = load(name)
    if name not in built_in_experiments():
        for notice in experiment.notices:
            if notice.code != "no-group":
                warn(notice.message)
    return experiment.with_model(model, prompt_format)
