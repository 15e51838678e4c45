"""Fine-tunes a model on a mixture, from its start or from the latest checkpoint."""

import functools
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import torch
from accelerate import PartialState
from accelerate.utils import gather_object
from torch.distributed.device_mesh import init_device_mesh

from ..examples.kinds import refuse_attachments
from ..experiment.selection import select_mixture
from ..experiment.specs import Experiment, MixtureSpec
from ..mixing.batches import BatchStream, MadeBatch
from ..mixing.order import MixtureOrder
from ..models.loading import ModelFiles, model_fingerprint
from ..shares.rates import task_shares
from ..system import log
from ..system.errors import PromptmixError, TrainingError, first_few, option
from ..system.jobs import prefetched
from ..system.migrations import change_of_release, old_order
from ..system.progress import status
from ..vocabulary.huggingface.model_files import quiet_transformers
from . import sharding
from .counts import CutWarnings
from .folder import RunFolder, writing
from .log import Log
from .model import TrainableModel
from .options import TrainOptions
from .processes import autocast, in_all, in_turn, joined_processes, on_first
from .recipe import Recipe
from .start import Start
from .state import FORMAT_VERSION, Origin, State
from .trainer import Trainer
from .validation import Validation


def run_training(
    experiment: Experiment, name: str, out: Path, options: TrainOptions
) -> tuple[State, bool]:
    """Trains the experiment's model. Returns the last state, and whether this process is first."""
    _refuse_untrainable(select_mixture(experiment, name))
    with quiet_transformers(), ExitStack() as stack:
        options = stack.enter_context(joined_processes(options))
        run = _Run(experiment, options, RunFolder(out), stack)
        try:
            return run.finish(name), PartialState().is_main_process
        except torch.OutOfMemoryError as error:
            raise TrainingError(
                f"{PartialState().device} ran out of memory. Run again with a lower "
                f"{option('micro_batch_size')} (it is {options.micro_batch_size}), or start anew "
                f"with shorter rows, {option('gradient_checkpointing', True)}, "
                f"{option('lora_rank')} or {option('fsdp', True)}."
            ) from error


def _refuse_untrainable(mixture: MixtureSpec) -> None:
    refuse_attachments(mixture.tasks, "`train`", "Train on promptmix.batches(..., pack=False)")
    twins = [task.name for task in mixture.tasks if task.score_eval]
    if twins and (twins := list(filter(task_shares(mixture).get, twins))):
        raise TrainingError(
            f"{mixture.name} has tasks for rank classification, whose targets are all the answer "
            f"choices, the wrong ones too: {first_few(twins)}. Train on the tasks without "
            f"_score_eval, and give these to {option('eval')}."
        )


class _Run:
    """Every process runs all of this together."""

    def __init__(
        self, experiment: Experiment, options: TrainOptions, folder: RunFolder, stack: ExitStack
    ) -> None:
        self._options, self._folder = options, folder
        self._processes, self._stack = PartialState(), stack
        on_first(lambda: stack.enter_context(folder.claimed()))
        self._checkpoint = on_first(folder.latest_sound)
        self._start = Start(experiment, options, self._checkpoint, stack)
        rows, processes = self._start.recipe.batch_size, self._processes.num_processes
        if rows % processes:
            raise TrainingError(
                f"{option('batch_size')} is {rows} rows, which {processes} processes cannot share "
                f"evenly. Use a multiple of {processes}."
            )

    def finish(self, name: str) -> State:
        checkpoint = self._checkpoint
        # A model that does not fit is refused before the long work of copying the rows.
        model = None if checkpoint else self._open_model()
        order = self._open_order(name)
        state = on_first(
            lambda: self._resume(checkpoint, order) if checkpoint else self._new(order)
        )
        if state.step < self._options.steps:
            self._train(model or self._open_model(), order, state)
        on_first(lambda: self._folder.assemble_latest(self._assemble))
        return state

    def _open_model(self) -> TrainableModel:
        device = self._processes.device
        if not self._options.fsdp:
            return self._start.open_model(self._checkpoint, device)
        mesh = init_device_mesh(device.type, (self._processes.num_processes,))

        def open_sharded() -> TrainableModel:
            trainable = self._start.open_model(self._checkpoint, "cpu")
            sharding.shard(trainable.model, mesh, self._start.recipe.mixed_precision)
            return trainable

        # In turn, so that a machine's memory never holds more than one whole model.
        return in_turn(open_sharded)

    def _open_order(self, name: str) -> MixtureOrder:
        """The first process copies the rows and finds the kept ones, and the others reuse that."""
        experiment, skips = self._start.experiment, self._options.skip_failing_rows

        @functools.cache
        def open_order() -> MixtureOrder:
            mixture, seed = select_mixture(experiment, name), self._start.recipe.seed
            return MixtureOrder.open(experiment, mixture, "train", seed, skip_failing_rows=skips)

        on_first(lambda: open_order().try_sample())
        return open_order()

    def _new(self, order: MixtureOrder) -> State:
        model = self._start.name
        recipe = self._start.with_lengths_of([member.lazy for member in order.members])
        dtype = str(ModelFiles(model).config().dtype or "float32").removeprefix("torch.")
        return State(Origin(recipe, model, model_fingerprint(model), order.identity()), dtype=dtype)

    def _resume(self, checkpoint: Path, order: MixtureOrder) -> State:
        state, model = State.read(checkpoint), self._start.name
        kept = self._start.from_checkpoint
        fingerprint = state.origin.model_fingerprint if kept else model_fingerprint(model)
        now = Origin(self._start.recipe, model, fingerprint, order.identity())
        old = old_order(order, state.origin.tasks) if state.format < FORMAT_VERSION else None
        state.refuse_changes(replace(now, tasks=old.identity()) if old else now, checkpoint)
        if state.step >= self._options.steps:
            status(f"{self._folder.path} is at step {state.step:,} already")
            return state
        status(f"Resuming from step {state.step:,}")
        _warn_of_a_new_decay(state, self._options.steps)
        if old:
            change = change_of_release(_open_stream(old, now.recipe), order, state.step)
            return replace(state, origin=now, change=change, format=FORMAT_VERSION)
        return state

    def _train(self, model: TrainableModel, order: MixtureOrder, state: State) -> None:
        processes, options, folder = self._processes, self._options, self._folder
        recipe, experiment = state.origin.recipe, self._start.experiment
        trainer = Trainer(model, recipe, options, self._checkpoint)
        state.planned_steps, saved_step = options.steps, state.step
        shard = (processes.process_index, processes.num_processes)
        stream = _open_stream(order.continued(state.change), recipe, state.step, shard)
        stream.share_among(options.workers)
        numbers = range(options.steps - state.step)
        batches = self._stack.enter_context(prefetched(stream.make, numbers, options.workers))
        cuts = CutWarnings(experiment, self._start.name, recipe.lengths, options.steps)

        def open_log() -> None:
            log = Log(folder.tensorboard, state.step, options.steps)
            self._log = self._stack.enter_context(closing(log))

        def open_validation() -> None:
            tasks = [member.task for member in order.members]
            self._validation = Validation(model, experiment, tasks, recipe.lengths, options)

        on_first(open_log)
        if options.eval_every:
            (in_turn if recipe.fsdp else on_first)(open_validation)
            if state.step == 0:
                self._evaluate(model, state)
        for step in range(state.step + 1, options.steps + 1):
            try:
                batch, counts = _next_batch(batches)
            except PromptmixError as error:
                if state.step > saved_step:
                    trainer.save(folder, state)
                saved = f" Step {state.step:,} is saved, and the run resumes from it."
                raise TrainingError(f"{error}{saved if state.step else ''}") from None
            update = trainer.update(step, stream.deliver(batch), options.steps).measures
            state.step, state.loss = step, update["loss"]
            state.counts = {name: state.counts.get(name, 0) + counts[name] for name in counts}
            if processes.is_main_process:
                self._log.step(step, update, counts)
                cuts.add(step, state.counts)
            is_last = step == options.steps
            if options.eval_every and (is_last or step % options.eval_every == 0):
                self._evaluate(model, state)
            if is_last or step % options.save_every == 0:
                trainer.save(folder, state)
                saved_step = step

    def _evaluate(self, trainable: TrainableModel, state: State) -> None:
        """Under FSDP every process does all of it, since each call of the model needs them all."""
        with autocast(state.origin.recipe.mixed_precision):
            if self._options.fsdp:
                with sharding.with_embeddings(trainable.model):
                    evaluation = self._validation.run(state.step)
            else:
                evaluation = on_first(lambda: self._validation.run(state.step))
        state.evaluations.append(evaluation)
        if self._processes.is_main_process:
            self._log.evaluation(evaluation)

    def _assemble(self, checkpoint: Path, folder: Path) -> None:
        status(f"Writing the whole model of {checkpoint.name}")
        trainable = self._start.open_model(checkpoint, "cpu", State.read(checkpoint).dtype)
        with writing("the finished model", self._folder.path):
            trainable.save(folder)


def _warn_of_a_new_decay(state: State, steps: int) -> None:
    recipe, planned = state.origin.recipe, state.planned_steps
    if planned and planned != steps and recipe.lr_schedule != "constant":
        log.warn(
            f"the learning rate was to decay over {planned:,} steps, and now does over {steps:,}. "
            f"It goes from {recipe.learning_rate_at(state.step, planned):.3g} to "
            f"{recipe.learning_rate_at(state.step + 1, steps):.3g} here, so the weights will "
            f"differ from those of a run that had {option('steps', steps)} from its start."
        )


def _open_stream(
    order: MixtureOrder, recipe: Recipe, step: int = 0, shard: tuple[int, int] = (0, 1)
) -> BatchStream:
    return BatchStream(
        order, recipe.batch_size, recipe.lengths, recipe.pack, step, shard, recipe.lengths_of_row
    )


def _next_batch(batches: Iterator[MadeBatch]) -> tuple[MadeBatch, Counter[str]]:
    """This process's rows, and the counts of all. Raises in all if any cannot make its rows."""
    batch, counts = in_all(lambda: next(batches)), Counter[str]()
    for each in gather_object([vars(batch.counts)]):
        counts.update(each)
    return batch, counts
