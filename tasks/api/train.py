"""Fine-tuning, as a function."""

import inspect
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..experiment.loading import ExperimentLike
from ..experiment.selection import select_mixture, select_tasks
from ..outputs.folder import local_folder
from ..system.errors import UsageError, option
from ..system.extras import require_extra
from ..system.option_types import listed
from ..system.results import Table
from ..training.options import TrainOptions
from .command import command, open_experiment

if TYPE_CHECKING:
    from ..training.state import Evaluation


@dataclass(frozen=True)
class TrainResult(Table):
    """A finished run. As a table, it has a row for each evaluation.

    Attributes:
        steps: The steps done, earlier runs in `out` included.
        loss: The training loss of the last step alone.
        out: The folder that holds the model.
        recipe: Every setting that decided the weights, defaults included.
        counts: The examples, tokens, padding and truncation of all steps.
        evaluations: The validation losses and the scores, at each step that measured them.
        changes: Each change of the mixture: the `step` after which it came, and `what` changed.
        is_main_process: False in all but one of the processes of `accelerate launch`.
    """

    steps: int
    loss: float | None
    out: Path
    recipe: dict[str, Any]
    counts: dict[str, int]
    evaluations: list["Evaluation"]
    changes: list[dict[str, Any]]
    is_main_process: bool = field(default=True, compare=False)

    def summary(self) -> str:
        return f"{self.out}: step {self.steps:,}, loss {self.loss:.4f}"

    def payload(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "is_main_process"}

    def records(self) -> list[dict[str, float]]:
        return [{"step": each.step, **each.scalars()} for each in self.evaluations]


@command
def train(name: str, experiment: ExperimentLike | None = None, **options: Any) -> TrainResult:
    """Fine-tunes a decoder-only model or a T5 on a mixture.

    Call it again to resume from the latest checkpoint in `out`, or with more `steps` to go further.

    Args:
        name: A mixture, a task, or a glob over task names.
        experiment: Anything that `load` takes. [default: as on the command line]
    """
    options |= {key: os.fspath(options[key]) for key in ("out", "model") if options.get(key)}
    options["eval"] = listed(options.get("eval"))
    chosen = TrainOptions(**options)
    require_extra("torch", "Training", "torch", "transformers", "accelerate", "tensorboard")
    if chosen.lora_rank:
        require_extra("torch", "LoRA", "peft")
    loaded = open_experiment(experiment, chosen.model, chosen.prompt_format)
    if not loaded.model.name:
        raise UsageError(
            f"There is no model to train: name the model to start from, with {option('model')} or "
            "as `model` in the experiment's TOML file."
        )
    select_tasks(loaded, [name, *(chosen.eval or ())])  # Refuses a wrong name before slow imports.
    if not (chosen.steps or chosen.epochs or select_mixture(loaded, name).budget):
        raise UsageError(
            f"{name} has no end. Give {option('steps')} or {option('epochs')}, or set a budget in "
            "the mixture's table."
        )
    folder = local_folder(chosen.out)
    from ..training.run import run_training

    state, is_main_process = run_training(loaded, name, folder, chosen)
    return TrainResult(
        steps=state.step,
        loss=state.loss,
        out=folder,
        recipe=asdict(state.origin.recipe),
        counts=state.counts,
        evaluations=state.evaluations,
        changes=state.changes,
        is_main_process=is_main_process,
    )


# So that `help` and a notebook's completion show the options as its own keywords.
_own, _options = inspect.signature(train), inspect.signature(TrainOptions).parameters
train.__signature__ = _own.replace(  # type: ignore[attr-defined]
    parameters=[_own.parameters["name"], _own.parameters["experiment"], *_options.values()]
)
train.__doc__ = f"{inspect.getdoc(train)}{str(inspect.getdoc(TrainOptions)).partition('Args:')[2]}"
