"""`promptmix-t5`: t5's `t5_mesh_transformer`, with an experiment's tasks registered."""

import argparse
import sys
from collections.abc import Sequence
from importlib.metadata import version

from ..experiment.files import experiment_by_default
from ..experiment.loading import load
from ..system.errors import PromptmixError
from .quiet import quiet_tensorflow_import

# Mesh TensorFlow needs `tf.estimator`, which later versions lack.
_TENSORFLOW = "2.15"


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        experiment, t5_arguments = split_arguments(arguments)
        loaded = load(experiment)
        _require_tensorflow()
        with quiet_tensorflow_import():
            from .t5_mesh import run_mesh_transformer

        run_mesh_transformer(loaded, [f"--experiment={experiment}", *t5_arguments])
    except PromptmixError as error:
        # gin appends the calls that an error passed through.
        message = str(error).partition("\n  In call to configurable")[0]
        sys.exit(f"error: {message}")


def split_arguments(arguments: Sequence[str] | None) -> tuple[str, list[str]]:
    """The experiment, and everything else, which is t5's."""
    parser = argparse.ArgumentParser(
        prog="promptmix-t5",
        description="Runs t5_mesh_transformer on the tasks and mixtures of an experiment.",
        epilog="Every other argument goes to t5_mesh_transformer; --helpfull lists them. "
        "--gin_file also finds promptmix's train.gin, score.gin, t0.gin, tiny.gin and cpu.gin.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "-e",
        "--experiment",
        help="d4, t0, sample or the path of a sheet (default: PROMPTMIX_EXPERIMENT, "
        "experiment.csv if it is in this folder, or else d4)",
    )
    ours, theirs = parser.parse_known_args(arguments)
    return ours.experiment or experiment_by_default(), theirs


def _require_tensorflow() -> None:
    installed = version("tensorflow")
    if not installed.startswith(f"{_TENSORFLOW}."):
        raise PromptmixError(
            f"t5's Mesh TensorFlow models need TensorFlow {_TENSORFLOW}, and this environment has "
            f"{installed}. Run `scripts/t5-launch --setup-only` in your clone of promptmix, and "
            "then .venv-t5/bin/promptmix-t5."
        )
