"""Whether a run may go on from a checkpoint, and what the user should know if it does."""

import logging
from dataclasses import asdict
from pathlib import Path

from ..errors import TrainingError, option
from ..mixing.saved_position import task_changes
from .recipe import T5Recipe
from .state import Origin, State

_logger = logging.getLogger("promptmix")


def refuse_changes(checkpoint: Path, state: State, now: Origin) -> None:
    old, changes = state.origin, []
    before = asdict(old.recipe)
    for name, value in asdict(now.recipe).items():
        if value != before.get(name, value):
            changes.append(f"{option(name)} was {before[name]} and is now {value}")
    if old.recipe.pack and now.recipe.pack and old.packing_version != now.packing_version:
        changes.append(
            f"the packing was version {old.packing_version} and is version "
            f"{now.packing_version} in this release of promptmix"
        )
    if now.model_fingerprint != old.model_fingerprint:
        changes.append(
            f"the files of the starting model {now.model} changed"
            if now.model == old.model
            else f"the starting model was {old.model} and is now {now.model}"
        )
    if changes := changes + task_changes(old.tasks, now.tasks):
        advice = f" ({option('model', str(checkpoint))} starts it from these weights)"
        raise TrainingError(
            f"Cannot resume {checkpoint.parent} from step {state.step:,}: {'; '.join(changes)}. "
            f"Undo that, or start another run with a new {option('out')}"
            f"{advice if old.recipe.saves_whole_model else ''}."
        )


def warn_of_other_weights(state: State, steps: int, micro_batch_size: int) -> None:
    """Warns where the run may go on, but not to the weights of an unbroken one."""
    recipe, planned = state.origin.recipe, state.planned_steps
    if planned and planned != steps and recipe.lr_schedule != "constant":
        _logger.warning(
            "promptmix: the learning rate was to decay over %s steps, and now does over %s. "
            "It goes from %.3g to %.3g here, so the weights will differ from those of a run "
            "that had %s from its start.",
            f"{planned:,}",
            f"{steps:,}",
            recipe.learning_rate_at(state.step, planned),
            recipe.learning_rate_at(state.step + 1, steps),
            option("steps", steps),
        )
    has_dropout = isinstance(recipe, T5Recipe) and recipe.dropout
    if has_dropout and state.micro_batch_size != micro_batch_size:
        _logger.warning(
            "promptmix: micro-batches had %d rows and now have %d. The batches stay the same, "
            "but the dropout masks will differ from those of an uninterrupted run.",
            state.micro_batch_size,
            micro_batch_size,
        )
