"""Fine-tunes a model on a mixture, from its start or from the latest checkpoint."""

import functools
import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object

from ..errors import PromptmixError, first_few
from ..experiment.rates import task_shares
from ..experiment.selection import select_mixture, select_tasks
from ..experiment.specs import Experiment, MixtureSpec, refuse_speech
from ..jobs import prefetched
from ..mixing.batches import BatchStream, MadeBatch
from ..mixing.blocks import try_sample
from ..mixing.order import MixtureOrder
from ..models import model_fingerprint
from ..progress import status
from . import sharding
from .errors import TrainingError
from .folder import RunFolder
from .log import LOST, Log
from .loss import Batch, Loss
from .processes import in_turn, join_processes, on_first, take_fsdp_setting
from .recipe import Choices, Recipe, Schedule
from .start import Start
from .state import Origin, State
from .trainer import Trainer
from .validation import Validation
from .weights import Weights

_EXAMPLES_FOR_A_SHARE = 100
_EARLY_STEP = 10
_logger = logging.getLogger("promptmix")


def train(
    experiment: Experiment, name: str, out: Path, choices: Choices, schedule: Schedule
) -> State | None:
    """Trains the experiment's model.

    Returns the state of the last checkpoint; None in every process but the first.
    """
    tasks = select_mixture(experiment, name).tasks
    refuse_speech(tasks, "`promptmix train`", "Train on promptmix.batches(..., pack=False)")
    fsdp = take_fsdp_setting() or choices.values.get("fsdp")
    accelerator = join_processes(choices.values.get("mixed_precision"))
    if fsdp and accelerator.num_processes == 1:
        raise TrainingError(
            "FSDP shares a model among processes, and there is only one. Start the run with "
            "`accelerate launch --multi_gpu --num_processes N -m promptmix train ...`."
        )
    settled = {"mixed_precision": str(accelerator.mixed_precision), "fsdp": fsdp}
    choices = replace(choices, values={**choices.values, **settled})
    folder = RunFolder(out)
    try:
        with ExitStack() as stack:
            on_first(accelerator, lambda: stack.enter_context(folder.claimed()))
            checkpoint = on_first(accelerator, folder.latest_sound)
            start = Start(experiment, choices, schedule.steps, checkpoint, stack)
            state = _Run(accelerator, start, folder, schedule).run(name, checkpoint, stack)
            if start.recipe.lora_rank or start.recipe.fsdp:
                assemble = functools.partial(_assemble, start)
                on_first(accelerator, lambda: folder.assemble_latest(assemble))
    except torch.OutOfMemoryError as error:
        raise TrainingError(
            f"{accelerator.device} ran out of memory. Run again with a lower --micro-batch-size "
            f"(it is {schedule.micro_batch_size}), or start anew with shorter rows, "
            "--gradient-checkpointing, --mixed-precision bf16, --lora-rank or --fsdp."
        ) from error
    # Not after an error: a process that failed alone would wait here for the others.
    accelerator.end_training()
    return state if accelerator.is_main_process else None


def _assemble(start: Start, checkpoint: Path, folder: Path) -> None:
    status(f"Writing the whole model of {checkpoint.name}")
    Weights(start.open_model, start.name, checkpoint, start.recipe).assemble(folder)


class _Run:
    def __init__(
        self, accelerator: Any, start: Start, folder: RunFolder, schedule: Schedule
    ) -> None:
        self._accelerator, self._start, self._folder = accelerator, start, folder
        self._experiment, self._recipe, self._schedule = start.experiment, start.recipe, schedule
        self._reported: set[str] = set()
        rows, processes = start.recipe.batch_size, accelerator.num_processes
        if rows % processes:
            raise TrainingError(
                f"--batch-size is {rows} rows, which {processes} processes cannot share evenly. "
                f"Use a multiple of {processes}."
            )
        self._micro_batch_size = min(schedule.micro_batch_size, rows // processes)

    def run(self, name: str, checkpoint: Path | None, stack: ExitStack) -> State:
        accelerator, recipe, schedule = self._accelerator, self._recipe, self._schedule
        model = self._start.name
        twins = on_first(accelerator, lambda: self._keeps_twins(name, checkpoint))
        # A model that does not fit is refused before the long work of copying the rows.
        opened = None if checkpoint else self._open_model(None)
        order = self._open_order(select_mixture(self._experiment, name, twins=twins))
        if checkpoint:
            state = on_first(accelerator, lambda: self._resume(checkpoint, order))
        else:
            splits = [member.lazy for member in order.members]
            recipe = self._recipe = on_first(
                accelerator, lambda: self._start.with_lengths_of(splits)
            )
            fingerprint = on_first(accelerator, lambda: model_fingerprint(model))
            state = State(Origin(asdict(recipe), model, fingerprint, order.identity()))
        if state.step >= schedule.steps:
            return state

        weights, self._loss = opened or self._open_model(checkpoint)
        self._trainer = Trainer(weights, self._loss, recipe, schedule, accelerator)
        if checkpoint:
            self._trainer.load_optimizer(checkpoint)
        state.micro_batch_size, state.planned_steps = self._micro_batch_size, schedule.steps
        self._saved_step = state.step
        shard = (accelerator.process_index, accelerator.num_processes)
        stream = BatchStream(
            *(order, recipe.batch_size, recipe.lengths, recipe.pack, state.step, shard),
            row_lengths=recipe.lengths_of_row,
        )
        stream.share_among(schedule.workers)
        numbers = range(schedule.steps - state.step)
        batches = stack.enter_context(prefetched(stream.make, numbers, schedule.workers))

        def open_log() -> None:
            log = Log(self._folder.tensorboard, state.step, schedule.steps)
            self._log = stack.enter_context(closing(log))

        def open_validation() -> None:
            tasks = [member.task for member in order.members]
            scored = select_tasks(self._experiment, schedule.eval_names)
            self._validation = Validation(
                *(weights.trainable, self._loss, tasks, scored, recipe, schedule),
                warns=accelerator.is_main_process,
            )

        on_first(accelerator, open_log)
        if schedule.eval_every:
            (in_turn if recipe.fsdp else on_first)(accelerator, open_validation)
            if state.step == 0:
                self._evaluate(state)
        while state.step < schedule.steps:
            batch, counts = self._next_batch(batches, state, stream)
            if accelerator.is_main_process:
                stream.deliver(batch)
            self._step(state, batch.features, counts)
        return state

    def _open_model(self, checkpoint: Path | None) -> tuple[Weights, Loss]:
        start = self._start
        mesh = sharding.mesh_of(self._accelerator) if start.recipe.fsdp else None

        def open_model() -> tuple[Weights, Loss]:
            weights = Weights(start.open_model, start.name, checkpoint, start.recipe)
            loss = weights.trainable.loss()
            if mesh is not None:
                sharding.shard(loss.model, mesh)
            return weights, loss

        # In turn, so that a machine's memory never holds more than one whole model.
        return open_model() if mesh is None else in_turn(self._accelerator, open_model)

    def _keeps_twins(self, name: str, checkpoint: Path | None) -> bool:
        """Whether to train on twins: only when resuming an older release's run that had them.

        A new run with twins is refused.
        """
        harm = "whose targets are all the answer choices, the wrong ones too"
        if not checkpoint:
            mixture = select_mixture(self._experiment, name)
            shares = task_shares(mixture)
            if twins := [t.name for t in mixture.tasks if t.score_eval and shares[t.name]]:
                raise TrainingError(
                    f"{mixture.name} has tasks for rank classification, {harm}: "
                    f"{first_few(twins)}. Train on the tasks without _score_eval, and give these "
                    "to --eval."
                )
            return False
        whole = select_mixture(self._experiment, name, twins=True)
        recorded = State.read(checkpoint).origin.tasks
        if twins := [t.name for t in whole.tasks if t.score_eval and t.name in recorded]:
            _logger.warning(
                "promptmix: this run keeps the tasks that it started with, among them some %s: "
                "%s. Start a new run to train without them.",
                *(harm, first_few(twins)),
            )
        return bool(twins)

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

    def _resume(self, checkpoint: Path, order: MixtureOrder) -> State:
        state, model, recipe = State.read(checkpoint), self._start.name, self._recipe
        kept = self._start.from_checkpoint
        fingerprint = state.origin.model_fingerprint if kept else model_fingerprint(model)
        origin = Origin(asdict(self._recipe), model, fingerprint, order.identity())
        if changes := origin.changes_since(state.origin):
            whole = not (state.origin.recipe["fsdp"] or state.origin.recipe["lora_rank"])
            advice = f" (--model {checkpoint} starts it from these weights)" * whole
            raise TrainingError(
                f"Cannot resume {self._folder.path} from step {state.step:,}: "
                f"{'; '.join(changes)}. Undo that, or start another run with a new --out{advice}."
            )
        self._show_latest()  # A kill may have come between saving and this.
        if state.step >= self._schedule.steps:
            status(f"{self._folder.path} is at step {state.step:,} already")
            return state
        status(f"Resuming from step {state.step:,}")
        planned, steps = state.planned_steps, self._schedule.steps
        if planned and planned != steps and recipe.lr_schedule != "constant":
            _logger.warning(
                "promptmix: the learning rate was to decay over %s steps, and now does over %s. "
                "It goes from %.3g to %.3g here, so the weights will differ from those of a run "
                "that had --steps %d from its start.",
                *(f"{planned:,}", f"{steps:,}", recipe.learning_rate_at(state.step, planned)),
                *(recipe.learning_rate_at(state.step + 1, steps), steps),
            )
        dropout = isinstance(recipe, Recipe) and recipe.dropout
        if state.micro_batch_size != self._micro_batch_size and dropout:
            _logger.warning(
                "promptmix: micro-batches had %d rows and now have %d. The batches stay the same, "
                "but the dropout masks will differ from those of an uninterrupted run.",
                *(state.micro_batch_size, self._micro_batch_size),
            )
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
            self._warn_of_cuts(state)
        if self._schedule.evaluates(state.step):
            self._evaluate(state)
        if self._schedule.saves(state.step):
            self._save(state)

    def _warn_of_cuts(self, state: State) -> None:
        """Warns once of each way in which examples were cut, when enough have been seen."""
        examples = state.counts["examples"]
        if examples < _EXAMPLES_FOR_A_SHARE and state.step < min(self._schedule.steps, _EARLY_STEP):
            return
        for name, (message, check) in self._warnings().items():
            if (count := state.counts[name]) and name not in self._reported:
                self._reported.add(name)
                told = message.format(f"{count:,}", f"the {examples:,} examples so far")
                _logger.warning("promptmix: %s `%s`.", told, self._experiment.command(*check))

    def _warnings(self) -> dict[str, tuple[str, list[str]]]:
        """For each count: a message, and the arguments of the command that gives details."""
        lengths = self._recipe.lengths
        if "tokens" not in lengths:
            return {
                f"truncated_{side}": (
                    f"{{}} of {{}} have {side} that are truncated to {length:,} tokens. "
                    f"Raise --{side}-length, or see what they lose with",
                    ["check", f"--{side}-length", str(length)],
                )
                for side, length in lengths.items()
            }
        check = ["check", "--model", self._start.name, "--length", str(lengths["tokens"])]
        check += ["--prompt-format", str(self._experiment.model.prompt_format)]
        advice = f"to fit in {lengths['tokens']:,} tokens. Raise --length, or see more with"
        spelled = "{} special tokens are spelled in {}, and are trained as plain text. See"
        return {"spelled_special_tokens": (spelled, check)} | {
            name: (f"{{}} of {{}} lost {lost} {advice}", check) for name, lost in LOST.items()
        }

    def _evaluate(self, state: State) -> None:
        """Under FSDP every process does all of it, since each call of the model needs them all."""
        accelerator = self._accelerator
        if self._recipe.fsdp:
            with sharding.with_embeddings(self._loss.model):
                evaluation = self._validation.run(state.step)
        else:
            evaluation = on_first(accelerator, lambda: self._validation.run(state.step))
        state.evaluations.append(evaluation)
        if accelerator.is_main_process:
            self._log.evaluation(evaluation)

    def _save(self, state: State) -> None:
        def tidy() -> None:
            self._show_latest()
            self._folder.keep_latest(self._schedule.keep)

        self._trainer.save(self._folder, state)
        on_first(self._accelerator, tidy)
        self._saved_step = state.step

    def _show_latest(self) -> None:
        """An adapter or shards become a whole model only at the end of a run."""
        if not (self._recipe.lora_rank or self._recipe.fsdp):
            self._folder.show_latest()
