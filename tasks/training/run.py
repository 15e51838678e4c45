"""Fine-tunes a model on a mixture, from its start or from the latest checkpoint."""

import functools
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object

from ..errors import PromptmixError, TrainingError, first_few, option
from ..experiment.rates import task_shares
from ..experiment.selection import select_mixture
from ..experiment.specs import Experiment, MixtureSpec, refuse_speech
from ..jobs import prefetched
from ..migrations import change_of_release, old_order
from ..mixing.batches import BatchStream, MadeBatch
from ..mixing.order import MixtureOrder
from ..models import model_fingerprint
from ..progress import status
from . import sharding
from .counts import CutWarnings
from .folder import RunFolder
from .log import Log
from .loss import Batch
from .options import TrainOptions
from .processes import in_turn, joined_processes, on_first, take_fsdp_setting
from .resuming import refuse_changes, warn_of_other_weights
from .start import Start
from .state import FORMAT_VERSION, Origin, State
from .trainer import Trainer
from .validation import Validation
from .weights import Weights


def run_training(
    experiment: Experiment, name: str, out: Path, options: TrainOptions
) -> tuple[State, bool]:
    """Trains the experiment's model. Returns the last state, and whether this process is first."""
    _refuse_untrainable(select_mixture(experiment, name))
    fsdp, folder = take_fsdp_setting() or options.fsdp, RunFolder(out)
    with joined_processes(options.mixed_precision, fsdp) as accelerator, ExitStack() as stack:
        options = replace(options, mixed_precision=accelerator.mixed_precision, fsdp=fsdp)
        on_first(accelerator, lambda: stack.enter_context(folder.claimed()))
        checkpoint = on_first(accelerator, folder.latest_sound)
        start = Start(experiment, options, checkpoint, stack)
        try:
            state = _Run(accelerator, start, folder, options).run(name, checkpoint, stack)
        except torch.OutOfMemoryError as error:
            savings = option("gradient_checkpointing", True), option("mixed_precision", "bf16")
            raise TrainingError(
                f"{accelerator.device} ran out of memory. Run again with a lower "
                f"{option('micro_batch_size')} (it is {options.micro_batch_size}), or start anew "
                f"with shorter rows, {', '.join(savings)}, {option('lora_rank')} or "
                f"{option('fsdp', True)}."
            ) from error
        if not start.recipe.saves_whole_model:
            assemble = functools.partial(_assemble, start)
            on_first(accelerator, lambda: folder.assemble_latest(assemble))
        return state, accelerator.is_main_process


def _refuse_untrainable(mixture: MixtureSpec) -> None:
    refuse_speech(mixture.tasks, "`promptmix train`", "Train on promptmix.batches(..., pack=False)")
    twins = [task.name for task in mixture.tasks if task.score_eval]
    if twins and (twins := list(filter(task_shares(mixture).get, twins))):
        raise TrainingError(
            f"{mixture.name} has tasks for rank classification, whose targets are all the answer "
            f"choices, the wrong ones too: {first_few(twins)}. Train on the tasks without "
            f"_score_eval, and give these to {option('eval')}."
        )


def _assemble(start: Start, checkpoint: Path, folder: Path) -> None:
    status(f"Writing the whole model of {checkpoint.name}")
    Weights(start.open_model, start.name, checkpoint, start.recipe).assemble(folder)


class _Run:
    def __init__(
        self, accelerator: Any, start: Start, folder: RunFolder, options: TrainOptions
    ) -> None:
        self._accelerator, self._start, self._folder = accelerator, start, folder
        self._recipe, self._options = start.recipe, options
        rows, processes = start.recipe.batch_size, accelerator.num_processes
        if rows % processes:
            raise TrainingError(
                f"{option('batch_size')} is {rows} rows, which {processes} processes cannot share "
                f"evenly. Use a multiple of {processes}."
            )
        self._micro_batch_size = min(options.micro_batch_size, rows // processes)

    def run(self, name: str, checkpoint: Path | None, stack: ExitStack) -> State:
        accelerator, options, experiment = self._accelerator, self._options, self._start.experiment
        # A model that does not fit is refused before the long work of copying the rows.
        opened = None if checkpoint else self._open_weights(None)
        order = self._open_order(name)
        state = on_first(
            accelerator, lambda: self._resume(checkpoint, order) if checkpoint else self._new(order)
        )
        if state.step >= options.steps:
            return state

        self._recipe = recipe = state.origin.recipe
        self._weights = weights = opened or self._open_weights(checkpoint)
        self._trainer = Trainer(weights, recipe, options, accelerator, checkpoint)
        state.micro_batch_size, state.planned_steps = self._micro_batch_size, options.steps
        self._saved_step = state.step
        shard = (accelerator.process_index, accelerator.num_processes)
        stream = self._open_stream(order.continued(state.change), state.step, shard)
        stream.share_among(options.workers)
        numbers = range(options.steps - state.step)
        batches = stack.enter_context(prefetched(stream.make, numbers, options.workers))

        def open_log() -> None:
            log = Log(self._folder.tensorboard, state.step, options.steps)
            self._log = stack.enter_context(closing(log))
            self._cuts = CutWarnings(experiment, self._start.name, recipe.lengths, options.steps)

        def open_validation() -> None:
            tasks = [member.task for member in order.members]
            self._validation = Validation(
                weights, experiment, tasks, recipe.lengths, options, accelerator.is_main_process
            )

        on_first(accelerator, open_log)
        if options.eval_every:
            (in_turn if recipe.fsdp else on_first)(accelerator, open_validation)
            if state.step == 0:
                self._evaluate(state)
        while state.step < options.steps:
            batch, counts = self._next_batch(batches, state, stream)
            if accelerator.is_main_process:
                stream.deliver(batch)
            self._step(state, batch.features, counts)
        return state

    def _open_weights(self, checkpoint: Path | None) -> Weights:
        start = self._start
        mesh = sharding.mesh_of(self._accelerator) if start.recipe.fsdp else None
        open_ = functools.partial(
            Weights, start.open_model, start.name, checkpoint, start.recipe, mesh
        )
        # In turn, so that a machine's memory never holds more than one whole model.
        return open_() if mesh is None else in_turn(self._accelerator, open_)

    def _open_order(self, name: str) -> MixtureOrder:
        """The first process copies the rows and finds the kept ones, and the others reuse that."""
        experiment, skips = self._start.experiment, self._options.skip_failing_rows

        @functools.cache
        def open_order() -> MixtureOrder:
            mixture, seed = select_mixture(experiment, name), self._recipe.seed
            return MixtureOrder.open(experiment, mixture, "train", seed, skip_failing_rows=skips)

        on_first(self._accelerator, lambda: open_order().try_sample())
        return open_order()

    def _open_stream(
        self, order: MixtureOrder, step: int = 0, shard: tuple[int, int] = (0, 1)
    ) -> BatchStream:
        recipe = self._recipe
        return BatchStream(
            order,
            recipe.batch_size,
            recipe.lengths,
            recipe.pack,
            start_step=step,
            shard=shard,
            row_lengths=recipe.lengths_of_row,
        )

    def _new(self, order: MixtureOrder) -> State:
        model = self._start.name
        recipe = self._start.with_lengths_of([member.lazy for member in order.members])
        return State(Origin(recipe, model, model_fingerprint(model), order.identity()))

    def _resume(self, checkpoint: Path, order: MixtureOrder) -> State:
        state, model = State.read(checkpoint), self._start.name
        kept = self._start.from_checkpoint
        fingerprint = state.origin.model_fingerprint if kept else model_fingerprint(model)
        now = Origin(self._recipe, model, fingerprint, order.identity())
        old = old_order(order, state.origin.tasks) if state.format < FORMAT_VERSION else None
        refuse_changes(checkpoint, state, replace(now, tasks=old.identity()) if old else now)
        if self._recipe.saves_whole_model:
            self._folder.show_latest()  # A kill may have come between saving and this.
        if state.step >= self._options.steps:
            status(f"{self._folder.path} is at step {state.step:,} already")
            return state
        status(f"Resuming from step {state.step:,}")
        warn_of_other_weights(state, self._options.steps, self._micro_batch_size)
        if old:
            change = change_of_release(self._open_stream(old), order, state.step)
            return replace(state, origin=now, change=change, format=FORMAT_VERSION)
        return state

    def _next_batch(
        self, batches: Iterator[MadeBatch], state: State, stream: BatchStream
    ) -> tuple[MadeBatch, dict[str, int]]:
        """This process's rows, and the counts of all. If any cannot be made, the run is saved."""
        accelerator, batch, problem = self._accelerator, None, None
        try:
            batch = next(batches)
        except PromptmixError as error:
            problem = str(error)
        own = vars(batch.counts if batch else type(stream.counts)())
        sums = torch.tensor([batch is None, *own.values()], device=accelerator.device)
        failed, *totals = accelerator.reduce(sums, "sum").tolist()
        if batch and not failed:
            return batch, dict(zip(own, totals, strict=True))
        if state.step > self._saved_step:
            self._save(state)
        saved = f" Step {state.step:,} is saved, and the run resumes from it." * (state.step > 0)
        raise TrainingError(f"{next(filter(None, gather_object([problem])))}{saved}")

    def _step(self, state: State, batch: Batch, counts: dict[str, int]) -> None:
        state.step += 1
        update = self._trainer.update(state.step, batch)
        state.loss = update["loss"]
        state.counts = {name: state.counts.get(name, 0) + count for name, count in counts.items()}
        if self._accelerator.is_main_process:
            self._log.step(state.step, update, counts)
            self._cuts.add(state.step, state.counts)
        options, is_last = self._options, state.step == self._options.steps
        if options.eval_every and (is_last or state.step % options.eval_every == 0):
            self._evaluate(state)
        if is_last or state.step % options.save_every == 0:
            self._save(state)

    def _evaluate(self, state: State) -> None:
        """Under FSDP every process does all of it, since each call of the model needs them all."""
        accelerator = self._accelerator
        if self._recipe.fsdp:
            with sharding.with_embeddings(self._weights.trainable.model):
                evaluation = self._validation.run(state.step)
        else:
            evaluation = on_first(accelerator, lambda: self._validation.run(state.step))
        state.evaluations.append(evaluation)
        if accelerator.is_main_process:
            self._log.evaluation(evaluation)

    def _save(self, state: State) -> None:
        self._trainer.save(self._folder, state)
        self._saved_step = state.step
