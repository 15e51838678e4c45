"""Accounts for the examples that a run trains on: in its log, its trace and its card."""

from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..mixing.order import MixtureOrder
from ..outputs.card import CARD, Ingredient, as_text, card, left_out_notes, write_card
from ..system import log
from ..system.overwriting import OverwriteGuard
from .counts import CutWarnings, run_notes
from .folder import RunFolder
from .log import Log
from .state import State
from .trace import Setup, recording, text_fingerprint
from .trainer import Update


class Ledger:
    """Only the first process has one."""

    def __init__(
        self, folder: RunFolder, order: MixtureOrder, state: State, steps: int, stack: ExitStack
    ) -> None:
        self._folder, self._order, self._state = folder, order, state
        experiment, model = order.experiment, state.origin.model
        lengths = state.origin.recipe.lengths
        self.log = stack.enter_context(closing(Log(folder.tensorboard, state.step, steps)))
        self._cuts = CutWarnings(experiment, model, lengths, steps)
        tasks = {member.task.name: text_fingerprint(member.lazy) for member in order.members}
        self._ingredients = [
            state.ingredients.setdefault(f"{name} {version}", Ingredient.of(each.lazy, each.stored))
            for each, (name, version) in zip(order.members, tasks.items(), strict=True)
        ]
        self._starts = np.cumsum(order.sizes) - order.sizes
        given = Path(experiment.argument)
        setup = Setup(
            experiment=str(given.absolute()) if given.suffix else experiment.argument,
            model=experiment.model.name and model,
            prompt_format=experiment.model.prompt_format,
            input_eos=bool(experiment.input_eos),
            lengths=lengths,
            tasks=tasks,
        )
        self._record = stack.enter_context(recording(folder.path, state.step + 1, setup))

    def trace(self, sources: pa.Table, update: Update) -> None:
        """Comes before the check of the loss, so that a step that diverged can be traced."""
        members = sources["member"].to_numpy()
        examples = {
            "task": [self._order.names[member] for member in members],
            "row": sources["row"],
            "index": sources["number"].to_numpy() - self._starts[members],
            "loss_tokens": update.tokens,
            "loss": update.losses,
        }
        self._record(pa.table(examples))

    def add(self, sources: pa.Table, update: Update, counts: Mapping[str, int]) -> None:
        """For the step that the state has just reached."""
        tokens, losses = Counter[str](), dict[str, float]()
        columns = sources["member"].to_pylist(), update.tokens.tolist(), update.losses.tolist()
        for member, count, loss in zip(*columns, strict=True):
            amounts, dataset = (own := self._ingredients[member]).amounts, own.credit.dataset
            amounts["examples"] = amounts.get("examples", 0) + 1
            amounts["loss tokens"] = amounts.get("loss tokens", 0) + count
            tokens[dataset] += count
            losses[dataset] = losses.get(dataset, 0) + loss
        means = {dataset: losses[dataset] / count for dataset, count in (+tokens).items()}
        self.log.step(self._state.step, update.measures, counts, means)
        self._cuts.add(self._state.step, self._state.counts)

    def write_card(self) -> None:
        state, model = self._state, Path(self._state.origin.model)
        name = model.name if model.is_absolute() else model
        notes = [f"Trained by promptmix from {name}, for {state.step:,} steps on {state.mixture}."]
        notes += run_notes(state.counts, state.changes)
        notes = [*map(as_text, notes), *left_out_notes(self._order.mixture)]
        text = card(self._folder.path.name, notes, state.ingredients.values())
        for warning in write_card(self._folder.path / CARD, text, OverwriteGuard()):
            log.warn_once(warning)
