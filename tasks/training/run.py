"""Fine-tunes a model on a mixture, from its start or from the latest checkpoint."""

import functools
import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object

from ..errors import PromptmixError
from ..experiment.rates import task_shares
from ..experiment.selection import select_mixture
from ..experiment.specs import Experiment, MixtureSpec, refuse_speech
from ..jobs import prefetched
from ..mixing.batches import BatchStream, MadeBatch
from ..mixing.blocks import try_sample
from ..mixing.layouts import BatchCounts
from ..mixing.order import MixtureOrder
from ..mixing.saved_position import some
from ..models import model_fingerprint
from ..vocabulary import load_encoder
from .errors import TrainingError
from .folder import RunFolder
from .learner import Learner
from .log import Log
from .loss import Batch
from .model import TrainableModel
from .processes import join_processes, on_first
from .recipe import Recipe, Schedule
from .state import Origin, State
from .validation import Validation

_EXAMPLES_FOR_A_SHARE = 100
_EARLY_STEP = 10
_logger = logging.getLogger("promptmix")


def train(
    experiment: Experiment, name: str, model: str, out: Path, recipe: Recipe, schedule: Schedule
) -> State | None:
    """The state of the last checkpoint; None in every process but the first."""
    mixture = select_mixture(experiment, name)
    refuse_speech(mixture.tasks, "`promptmix train`", "Train on promptmix.batches(..., pack=False)")
    accelerator = join_processes(recipe.mixed_precision)
    recipe = replace(recipe, mixed_precision=str(accelerator.mixed_precision))
    if recipe.batch_size % accelerator.num_processes:
        raise TrainingError(
            f"--batch-size is {recipe.batch_size} rows, which {accelerator.num_processes} "
            f"processes cannot share evenly. Use a multiple of {accelerator.num_processes}."
        )
    folder = RunFolder(out)
    try:
        with ExitStack() as stack:
            on_first(accelerator, lambda: stack.enter_context(folder.claimed()))
            run = _Run(accelerator, experiment, folder, recipe, schedule)
            state = run.run(mixture, model, stack)
    except torch.OutOfMemoryError as error:
        raise TrainingError(
            f"{accelerator.device} ran out of memory. Run again with a lower --micro-batch-size "
            f"(it is {schedule.micro_batch_size}), or start anew with shorter rows, "
            "--mixed-precision bf16 or a smaller model."
        ) from error
    # Not after an error: a process that failed alone would wait here for the others.
    accelerator.end_training()
    return state if accelerator.is_main_process else None


class _Run:
    def __init__(
        self,
        accelerator: Any,
        experiment: Experiment,
        folder: RunFolder,
        recipe: Recipe,
        schedule: Schedule,
    ) -> None:
        self._experiment = experiment
        self._accelerator = accelerator
        self._folder = folder
        self._recipe = recipe
        self._schedule = schedule
        self._reported: set[str] = set()
        own_rows = recipe.batch_size // accelerator.num_processes
        self._micro_batch_size = min(schedule.micro_batch_size, own_rows)

    def run(self, mixture: MixtureSpec, model: str, stack: ExitStack) -> State:
        accelerator, recipe, schedule = self._accelerator, self._recipe, self._schedule
        encoder = load_encoder(mixture.tasks[0].vocabulary)
        checkpoints = on_first(accelerator, self._folder.checkpoints)
        mixture = on_first(accelerator, lambda: self._settle_twins(mixture, checkpoints))
        # A model that does not fit is refused before the long work of copying the rows.
        trainable = None if checkpoints else TrainableModel.open(model, encoder, recipe.dropout)
        order = self._open_order(mixture)
        if checkpoints:
            state = on_first(accelerator, lambda: self._resume(checkpoints[-1], model, order))
        else:
            fingerprint = on_first(accelerator, lambda: model_fingerprint(model))
            state = State(Origin(asdict(recipe), model, fingerprint, order.identity()))
        if state.step >= schedule.steps:
            return state

        trainable = trainable or TrainableModel.open(str(checkpoints[-1]), encoder, recipe.dropout)
        learner = Learner(trainable, recipe, self._micro_batch_size, accelerator)
        if checkpoints:
            learner.restore_optimizer(checkpoints[-1])
        state.micro_batch_size, self._saved_step = self._micro_batch_size, state.step
        shard = (accelerator.process_index, accelerator.num_processes)
        stream = BatchStream(
            *(order, recipe.batch_size, recipe.lengths, recipe.pack, state.step, shard),
            row_lengths=recipe.lengths_of_row,
        )
        stream.share_among(schedule.workers)
        numbers = range(schedule.steps - state.step)
        batches = stack.enter_context(prefetched(stream.make, numbers, schedule.workers))

        def begin() -> None:
            log = Log(self._folder.tensorboard, state.step, schedule.steps)
            self._log = stack.enter_context(closing(log))
            if schedule.eval_every:
                tasks = [member.task for member in order.members]
                self._validation = Validation(trainable, tasks, recipe, schedule)
                if state.step == 0:
                    self._evaluate(state)

        on_first(accelerator, begin)
        while state.step < schedule.steps:
            batch, counts = self._next_batch(batches, state, learner)
            if accelerator.is_main_process:
                stream.deliver(batch)
            self._step(state, batch.features, counts, learner)
        return state

    def _settle_twins(self, mixture: MixtureSpec, checkpoints: list[Path]) -> MixtureSpec:
        """No run starts on a twin, but one that an earlier release started keeps its tasks."""
        harm = "whose targets are all the answer choices, the wrong ones too"
        if not checkpoints:
            shares = task_shares(mixture)
            if twins := [t.name for t in mixture.tasks if t.score_eval and shares[t.name]]:
                raise TrainingError(
                    f"{mixture.name} has tasks for rank classification, {harm}: {some(twins)}. "
                    "Train on the tasks without _score_eval, and give these to --eval."
                )
            return mixture
        whole = select_mixture(self._experiment, mixture.name, twins=True)
        recorded = State.read(checkpoints[-1]).origin.tasks
        if twins := [t.name for t in whole.tasks if t.score_eval and t.name in recorded]:
            _logger.warning(
                "promptmix: this run keeps the tasks that it started with, among them some %s: "
                "%s. Start a new run to train without them.",
                *(harm, some(twins)),
            )
        return whole if twins else mixture

    def _open_order(self, mixture: MixtureSpec) -> MixtureOrder:
        """The first process copies the rows and finds the kept ones, and the others reuse that."""
        open_order = functools.cache(
            lambda: MixtureOrder.open(
                *(self._experiment, mixture, "train", self._recipe.seed),
                skip_failing_rows=self._schedule.skip_failing_rows,
            )
        )
        on_first(self._accelerator, lambda: try_sample(open_order()))
        return open_order()

    def _resume(self, checkpoint: Path, model: str, order: MixtureOrder) -> State:
        state = State.read(checkpoint)
        # The checkpoint has all the weights, so neither a deleted folder nor a new commit on the
        # Hub, which the user could not undo, stands in the way.
        by_name = model == state.origin.model and not Path(model).expanduser().exists()
        fingerprint = state.origin.model_fingerprint if by_name else model_fingerprint(model)
        origin = Origin(asdict(self._recipe), model, fingerprint, order.identity())
        if changes := origin.changes_since(state.origin):
            raise TrainingError(
                f"Cannot resume {self._folder.path} from step {state.step:,}: "
                f"{'; '.join(changes)}. Undo that, or start another run with a new --out "
                f"(--model {checkpoint} starts it from these weights)."
            )
        self._folder.show_latest()  # A kill may have come between saving and this.
        if state.step >= self._schedule.steps:
            print(f"{self._folder.path} is at step {state.step:,} already", file=sys.stderr)
            return state
        print(f"Resuming from step {state.step:,}", file=sys.stderr)
        if state.micro_batch_size != self._micro_batch_size and self._recipe.dropout:
            _logger.warning(
                "promptmix: micro-batches had %d rows and now have %d. The batches stay the same, "
                "but dropout will fall differently than in an unbroken run.",
                *(state.micro_batch_size, self._micro_batch_size),
            )
        return state

    def _next_batch(
        self, batches: Iterator[MadeBatch], state: State, learner: Learner
    ) -> tuple[MadeBatch, dict[str, int]]:
        """This process's rows, and the counts of all. If any cannot be made, the run is saved."""
        accelerator, batch, problem = self._accelerator, None, None
        try:
            batch = next(batches)
        except PromptmixError as error:
            problem = str(error)
        own = vars(batch.counts if batch else BatchCounts())
        sums = torch.tensor([batch is None, *own.values()], device=accelerator.device)
        failed, *totals = accelerator.reduce(sums, "sum").tolist()
        if batch and not failed:
            return batch, dict(zip(own, totals, strict=True))
        if state.step > self._saved_step:
            on_first(accelerator, lambda: self._save(state, learner))
        saved = f" Step {state.step:,} is saved, and the run resumes from it." * (state.step > 0)
        raise TrainingError(f"{next(filter(None, gather_object([problem])))}{saved}")

    def _step(self, state: State, batch: Batch, counts: dict[str, int], learner: Learner) -> None:
        accelerator = self._accelerator
        state.step += 1
        state.loss = learner.learn(state.step, batch)
        state.counts = {name: state.counts.get(name, 0) + count for name, count in counts.items()}
        if accelerator.is_main_process:
            self._log.step(state.step, state.loss, counts)
            self._report_truncation(state)
        if self._schedule.evaluates(state.step):
            on_first(accelerator, lambda: self._evaluate(state))
        if self._schedule.saves(state.step):
            on_first(accelerator, lambda: self._save(state, learner))
            self._saved_step = state.step

    def _report_truncation(self, state: State) -> None:
        """Once for each side, as soon as there are enough examples to give a share."""
        examples = state.counts["examples"]
        if examples < _EXAMPLES_FOR_A_SHARE and state.step < min(self._schedule.steps, _EARLY_STEP):
            return
        for side, length in self._recipe.lengths.items():
            if (cut := state.counts[f"truncated_{side}"]) and side not in self._reported:
                self._reported.add(side)
                check = self._experiment.command("check", f"--{side}-length", str(length))
                _logger.warning(
                    "promptmix: %s of the %s examples so far have %s that are truncated to %s "
                    "tokens. Raise --%s-length, or see what they lose with `%s`.",
                    *(f"{cut:,}", f"{examples:,}", side, f"{length:,}", side, check),
                )

    def _evaluate(self, state: State) -> None:
        state.evaluations.append(self._validation.run(state.step))
        self._log.evaluation(state.evaluations[-1])

    def _save(self, state: State, learner: Learner) -> None:
        with self._folder.new_checkpoint(state.step) as scratch:
            learner.save(scratch)
            state.write(scratch)
        self._folder.show_latest()
        self._folder.keep_latest(self._schedule.keep)
