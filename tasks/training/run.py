"""Fine-tunes a model on a mixture, from its start or from the latest checkpoint."""

import functools
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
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
from ..shares.rates import drawable_tasks
from ..system import log
from ..system.errors import PromptmixError, TrainingError, first_few, option
from ..system.jobs import prefetched
from ..system.progress import status
from ..vocabulary.huggingface.model_files import quiet_transformers
from . import sharding
from .folder import RunFolder, writing
from .ledger import Ledger
from .model import TrainableModel
from .options import TrainOptions
from .processes import autocast, in_all, in_turn, joined_processes, on_first
from .start import Start
from .state import RUN_FILE, Origin, State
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
    if twins := [task.name for task in drawable_tasks(mixture) if task.score_eval]:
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
        state = on_first(lambda: self._resume(checkpoint) if checkpoint else self._new(order))
        stream = in_all(lambda: self._open_stream(order, state))
        steps = on_first(lambda: self._last_step(stream))
        if not checkpoint:
            recipe = self._start.with_warmup(state.origin.recipe, steps)
            state.origin = replace(state.origin, recipe=recipe)
        if state.step < steps:
            _announce(state, steps)
            state.planned_steps, state.changes, state.mixture = steps, stream.changes, name
            self._train(model or self._open_model(), stream, state, steps)
        else:
            status(f"{self._folder.path} is at step {state.step:,} already")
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
            return MixtureOrder.open(
                experiment, mixture, "train", seed, self._options.epochs, skip_failing_rows=skips
            )

        on_first(lambda: open_order().try_sample())
        return open_order()

    def _new(self, order: MixtureOrder) -> State:
        model = self._start.name
        recipe = self._start.with_lengths_of([member.lazy for member in order.members])
        dtype = str(ModelFiles(model).config().dtype or "float32").removeprefix("torch.")
        return State(Origin(recipe, model, model_fingerprint(model)), dtype=dtype)

    def _resume(self, checkpoint: Path) -> State:
        state, model = State.read(checkpoint), self._start.name
        kept = self._start.from_checkpoint
        fingerprint = state.origin.model_fingerprint if kept else model_fingerprint(model)
        state.refuse_changes(Origin(self._start.recipe, model, fingerprint), checkpoint)
        return state

    def _open_stream(self, order: MixtureOrder, state: State) -> BatchStream:
        recipe, processes = state.origin.recipe, self._processes
        shard, widths = (processes.process_index, processes.num_processes), recipe.lengths_of_row
        stream = BatchStream(
            order, recipe.batch_size, recipe.lengths, recipe.pack, state.step, shard, widths
        )
        if state.stream:
            stream.load_state_dict(state.stream, self._options.allow_change)
        return stream

    def _last_step(self, stream: BatchStream) -> int:
        if (steps := self._options.steps) and stream.has(max(0, steps - 1 - stream.step)):
            return steps
        return stream.step + (stream.length or 0)

    def _train(self, model: TrainableModel, stream: BatchStream, state: State, steps: int) -> None:
        options, recipe, first = self._options, state.origin.recipe, state.step
        trainer, saved_step = Trainer(model, recipe, options, self._checkpoint), first
        stream.share_among(options.workers)
        made = prefetched(stream.make, range(steps - first), options.workers)
        batches = self._stack.enter_context(made)

        def open_ledger() -> None:
            self._ledger = Ledger(self._folder, stream.order, state, steps, self._stack)

        def open_validation() -> None:
            tasks, experiment = [each.task for each in stream.order.members], self._start.experiment
            self._validation = Validation(model, experiment, tasks, recipe.lengths, options)

        def save() -> None:
            state.stream = on_first(stream.state_dict)
            trainer.save(self._folder, state)
            on_first(lambda: self._ledger.write_card())

        on_first(open_ledger)
        if options.eval_every:
            (in_turn if recipe.fsdp else on_first)(open_validation)
            if first == 0:
                self._evaluate(model, state)
        for step in range(first + 1, steps + 1):
            try:
                batch, counts, sources = _next_batch(batches)
            except PromptmixError as error:
                if state.step > saved_step:
                    save()
                saved = f" Step {state.step:,} is saved, and the run resumes from it."
                raise TrainingError(f"{error}{saved if state.step else ''}") from None
            update = trainer.update(step, stream.advance(batch), steps)
            if self._processes.is_main_process:
                self._ledger.trace(sources, update)
            update.check(step)
            state.step, state.loss = step, update.measures["loss"]
            state.counts = {name: state.counts.get(name, 0) + counts[name] for name in counts}
            if self._processes.is_main_process:
                self._ledger.add(sources, update, counts)
            if options.eval_every and (step == steps or step % options.eval_every == 0):
                self._evaluate(model, state)
            if step == steps or step % options.save_every == 0:
                save()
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
            self._ledger.log.evaluation(evaluation)

    def _assemble(self, checkpoint: Path, folder: Path) -> None:
        status(f"Writing the whole model of {checkpoint.name}")
        state = State.read(checkpoint)
        trainable = self._start.open_model(checkpoint, "cpu", state.dtype)
        with writing("the finished model", self._folder.path):
            trainable.save(folder)
            state.write(folder, RUN_FILE)


def _announce(state: State, steps: int) -> None:
    if state.step:
        status(f"Resuming from step {state.step:,}")
    recipe, planned = state.origin.recipe, state.planned_steps
    if planned and planned != steps and recipe.lr_schedule != "constant":
        log.warn(
            f"the learning rate was to decay over {planned:,} steps, and now does over {steps:,}. "
            f"It goes from {recipe.learning_rate_at(state.step, planned):.3g} to "
            f"{recipe.learning_rate_at(state.step + 1, steps):.3g} here, so the weights will "
            f"differ from those of a run that had {option('steps', steps)} from its start."
        )


def _next_batch(batches: Iterator[MadeBatch]) -> tuple[MadeBatch, Counter[str], pa.Table]:
    """This process's rows, and the counts and sources of all. Raises in all if one fails."""
    batch, counts = in_all(lambda: next(batches)), Counter[str]()
    for each in gather_object([vars(batch.counts)]):
        counts.update(each)
    return batch, counts, pa.concat_tables(gather_object([batch.sources]))
