"""`promptmix.sweep`."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
import tomlkit

from ..experiment.files import ExperimentFiles, built_in_experiments, only_keys_of
from ..experiment.loading import ExperimentLike
from ..experiment.schema import MixtureDefaults
from ..experiment.selection import select_mixture
from ..outputs.folder import local_folder
from ..shares.mixing_law import MIN_RUNS, rounded, spread_around
from ..shares.plan import dataset_shares
from ..system.errors import UsageError, counted
from ..system.files import LOCAL
from ..system.option_types import NonNegative, PathLike
from ..system.overwriting import OverwriteGuard
from ..system.results import Table
from .command import command, open_experiment

MIXTURES_FILE, COMMANDS_FILE, RUNS_FOLDER = "sweep.toml", "train.sh", "runs"


@dataclass(frozen=True)
class Sweep(Table):
    out: Path
    # Each new mixture's shares by dataset.
    mixtures: dict[str, dict[str, float]]

    def summary(self) -> str:
        return f"{counted(len(self.mixtures), 'mixture')} in {self.out / MIXTURES_FILE}"

    def records(self) -> list[dict[str, Any]]:
        return [{"mixture": name, **shares} for name, shares in self.mixtures.items()]


@command
def sweep(
    name: str,
    experiment: ExperimentLike | None = None,
    *,
    runs: Annotated[int, msgspec.Meta(ge=MIN_RUNS, le=10_000)] = 32,
    out: PathLike = "sweep",
    seed: NonNegative = 0,
    model: PathLike | None = None,
) -> Sweep:
    """Writes mixtures whose shares are spread around this one's, and a command to train each.

    Args:
        name: The mixture to vary.
        experiment: A built-in experiment, or the path of one. [default: as on the command line]
        runs: How many mixtures. The first has the present shares.
        out: The folder for the mixtures, the commands and their runs.
        seed: Seeds the shares.
        model: The model to train, whose tokens a budget counts. [default: the experiment's]
    """
    loaded, folder = open_experiment(experiment, model), local_folder(out)
    present = dataset_shares(select_mixture(loaded, name))
    if not loaded.argument or name not in loaded.mixtures or len(present) < 2:
        raise UsageError(f"{name} must be a mixture of two datasets or more, defined in a file.")
    shares, most = np.array(list(present.values())).T
    mixtures = {
        f"{name}_{number:0{len(str(runs - 1))}}": dict(zip(present, rounded(row), strict=True))
        for number, row in enumerate(spread_around(shares, most, runs, seed))
    }
    table, is_built_in = _table_of(name, loaded.argument), loaded.argument in built_in_experiments()
    settings = {
        "extends": loaded.argument if is_built_in else str(Path(loaded.argument).absolute()),
        "mixtures": {run: table | {"shares": each} for run, each in mixtures.items()},
    }
    if model:
        settings["model"] = str(path.absolute() if (path := Path(model)).is_dir() else model)
    commands = ["set -e"]
    for run in mixtures:
        paths = ["-e", str(folder / MIXTURES_FILE), "--out", str(folder / RUNS_FOLDER / run)]
        commands.append(f'promptmix train {shlex.join([run, *paths])} "$@"')
    files = {MIXTURES_FILE: tomlkit.dumps(settings), COMMANDS_FILE: "\n".join(commands) + "\n"}
    for file, text in files.items():
        # Other shares would no longer describe the runs that were trained here.
        OverwriteGuard().check(folder / file, LOCAL.read(folder / file) == text.encode())
    for file, text in files.items():
        LOCAL.write(folder / file, text.encode())
    return Sweep(folder, mixtures)


def _table_of(name: str, experiment: str) -> dict[str, Any]:
    """The mixture's settings, without those that set its shares."""
    *_, layer = layers = list(ExperimentFiles.read(experiment).layers())
    table: dict[str, Any] = {"groups": [name]}
    for each in layers:
        if name in (tables := each.section.section("mixtures").sections()):
            layer, table = each, dict(tables[name].values)
    # `[local]` does not reach an experiment that extends this one.
    defaults = {} if "mixtures" in table else only_keys_of(MixtureDefaults, layer.local)
    return {key: value for key, value in (defaults | table).items() if key != "phases"}
