"""`promptmix.suggest`."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import pandas

from ..experiment.loading import ExperimentLike, load
from ..experiment.selection import select_mixture
from ..experiment.specs import MixtureSpec
from ..shares.mixing_law import find_optimum, rounded
from ..shares.plan import dataset_shares
from ..sources import describe_source
from ..system.errors import SourceError, counted, first_few, option
from ..system.option_types import Names, listed, paths_of
from ..system.results import Table
from ..system.toml_file import Section
from ..training.state import finished_run
from .command import command, open_experiment
from .sweep import COMMANDS_FILE, MIXTURES_FILE, RUNS_FOLDER

_RUN_COLUMNS = ("index", "run", "id", "name", "mixture", "seed")


@dataclass(frozen=True)
class Suggestion(Table):
    """Better shares.

    Attributes:
        shares: By dataset.
        baseline: The shares that `gain` is measured from.
        losses: The names of those whose mean is lowered.
        runs: How many the fit rests on.
        gain: The predicted fall in that mean.
        interval: Its 95% interval.
        within_noise: Whether the interval reaches 0.
        rank_correlation: Spearman's, of runs' losses with predictions from the other runs.
    """

    shares: dict[str, float]
    baseline: dict[str, float]
    losses: list[str]
    runs: int
    gain: float
    interval: tuple[float, float]
    within_noise: bool
    rank_correlation: float
    warnings: list[str]

    def summary(self) -> str:
        low, high = self.interval
        return f"Predicted gain {self.gain:.3g} in mean loss, 95% interval [{low:.3g}, {high:.3g}]"

    def records(self) -> list[dict[str, Any]]:
        return [
            {"dataset": key, "baseline": self.baseline[key], "share": share}
            for key, share in self.shares.items()
        ]


@command
def suggest(
    runs: Names = "sweep",
    experiment: ExperimentLike | None = None,
    *,
    mixture: str | None = None,
    loss: Names = (),
) -> Suggestion:
    """Predicts the shares with the lowest mean loss, from runs that tried others.

    Args:
        runs: The folder of a `sweep`, or tables with a row for each run. A column holds a loss if
            its name has the word "loss", and otherwise a share. Tables are joined on the columns
            in common.
        experiment: The one that holds `mixture`. [default: as on the command line]
        mixture: Its shares are the baseline, and its max_epochs the limit. [default: the mixture
            that was swept, or the mean shares of a table]
        loss: A glob of the losses to lower. [default: all]
    """
    first, *others = paths_of(runs)
    base, warnings = select_mixture(open_experiment(experiment), mixture) if mixture else None, []
    if first.is_dir() and not others:
        shares, losses, swept = _read_sweep(first)
        if unfinished := len(shares) - len(losses):
            warnings.append(
                f"Left out {counted(unfinished, 'run')} that {COMMANDS_FILE} has not finished."
            )
        shares, base = shares.loc[losses.index], base or swept
    else:
        shares, losses = _read_tables([first, *others])
    globs = listed(loss) or ["*"]
    if not (chosen := [name for name in losses if any(fnmatchcase(name, each) for each in globs)]):
        raise SourceError(
            f"{first}: no loss matches {option('loss', globs[0])}. It has "
            f"{first_few(list(losses), 12) or 'none'}."
        )
    baseline, most = shares.mean().to_numpy(), np.ones(shares.shape[1])
    if base:
        if unmatched := set(shares) ^ set(present := dataset_shares(base)):
            raise SourceError(
                f"{first}: {min(unmatched)!r} must be both a column of shares and a dataset of "
                f"{base.name}. Rename it."
            )
        baseline, most = np.array([present[name] for name in shares]).T
    best = find_optimum(shares, losses[chosen].to_numpy(), baseline / baseline.sum(), most)
    return Suggestion(
        shares=dict(zip(shares, rounded(best.shares), strict=True)),
        baseline=dict(zip(shares, rounded(baseline / baseline.sum()), strict=True)),
        losses=chosen,
        runs=len(shares),
        gain=best.gain,
        interval=best.interval,
        within_noise=best.interval[0] <= 0,
        rank_correlation=best.rank_correlation,
        warnings=warnings,
    )


def _read_sweep(folder: Path) -> tuple[pandas.DataFrame, pandas.DataFrame, MixtureSpec]:
    """Every run's shares, the finished runs' last validation losses, and the first mixture."""
    mixtures = load(folder / MIXTURES_FILE).mixtures
    tables = Section.read(folder / MIXTURES_FILE).values["mixtures"]
    losses = {}
    for name in tables:
        if state := finished_run(run := folder / RUNS_FOLDER / name):
            if not (state.evaluations and state.evaluations[-1].validation_loss):
                raise SourceError(
                    f"{run} has no validation loss. "
                    "Give its datasets a validation split or a holdout, and train it again."
                )
            losses[name] = state.evaluations[-1].validation_loss
    if not losses:
        raise SourceError(f"No run of {folder} has finished. Run {folder / COMMANDS_FILE} first.")
    shares = {name: table["shares"] for name, table in tables.items()}
    return pandas.DataFrame(shares).T, pandas.DataFrame(losses).T, mixtures[next(iter(tables))]


def _read_tables(paths: list[Path]) -> tuple[pandas.DataFrame, pandas.DataFrame]:
    opened = (describe_source("runs", None, path, Path.cwd()).open("train") for path in paths)
    table, *others = (rows.read(0, len(rows)).to_pandas() for rows in opened)
    for path, other in zip(paths[1:], others, strict=True):
        keys = table.columns.intersection(other.columns)
        if keys.empty or not len(table) == len(other) == len(table := table.merge(other)):
            raise SourceError(
                f"{path} does not match the runs of {paths[0]}. Give both a column that names "
                "each run once."
            )
    table = table[[name for name in table if name.lower() not in _RUN_COLUMNS]]
    numbers = table.apply(pandas.to_numeric, errors="coerce")
    for row, column in np.argwhere(~np.isfinite(numbers.to_numpy(dtype=float)))[:1]:
        raise SourceError(
            f"{paths[0]}, row {row}: {table.columns[column]} is '{table.iat[row, column]}', "
            "not a number. Correct it, or remove that row or column."
        )
    is_loss = numbers.columns.str.contains("(?<![a-z])loss|Loss|LOSS")  # Not "glossary".
    shares, totals = numbers.loc[:, ~is_loss], numbers.loc[:, ~is_loss].sum(axis=1)
    if not np.allclose(totals, 1, atol=0.02) and not np.allclose(totals, 100, atol=0.5):
        raise SourceError(
            f"{paths[0]}: the columns {first_few(list(shares), 20)} do not add up to 1 in "
            "each row. Keep only shares, and losses with 'loss' in their names."
        )
    return shares, numbers.loc[:, is_loss]
