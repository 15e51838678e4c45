"""What `t5_mesh_transformer` needs to start on TensorFlow 2.15 and to work on promptmix's tasks.

t5 and Mesh TensorFlow are no longer released and have no hooks for this, so they are patched.
"""

import re
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import PurePath
from types import ModuleType
from typing import Any

import gin  # type: ignore[import-untyped]
import seqio
import tensorflow as tf

from ..examples.kinds.speech import AUDIO
from ..experiment.specs import Experiment
from ..system import log
from ..system.errors import ExperimentError, suggest
from ..system.settings import packaged_data
from .quiet import quiet_tensorflow_import
from .registration import register_experiment
from .source import PromptedSource
from .vocabulary import SpecVocabulary


def run_mesh_transformer(experiment: Experiment, arguments: Sequence[str]) -> None:
    register_experiment(experiment)
    with quiet_tensorflow_import():
        _repair_imports()
        launcher: Any = import_module("t5.models.mesh_transformer_main")

    gin.add_config_file_search_path(str(packaged_data() / "gin"))
    gin.bind_parameter("score_with_estimator.score_postprocess_fn", _scores_alone)
    # By default t5 registers its own tasks, whose vocabulary is in Google Cloud Storage.
    launcher.FLAGS.set_default("module_import", [])
    # t5 asks for the vocabulary as soon as it has parsed gin, so the mixture is checked there.
    launcher.mesh_transformer.get_vocabulary = _mixture_vocabularies
    _write_outputs_too(launcher.utils)

    # t5 parses `sys.argv`, and saves it in the model's folder as the command that made it.
    launcher.flags.DEFINE_string("experiment", None, "The promptmix experiment.")
    sys.argv[1:] = arguments
    launcher.console_entry_point()


def _repair_imports() -> None:
    # Mesh TensorFlow looks for this function in the module that it has since left.
    ops: Any = import_module("tensorflow.python.framework.ops")
    ops.register_tensor_conversion_function = tf.register_tensor_conversion_function
    # `t5.models` imports its PyTorch wrapper, which the launch does not use.
    if find_spec("torch") is None:
        wrapper: Any = ModuleType("t5.models.hf_model")
        wrapper.HfPyTorchModel = None
        sys.modules[wrapper.__name__] = wrapper


def _scores_alone(
    results: Sequence[Mapping[str, Any]], vocabulary: object
) -> tuple[list[float], None]:
    """Replaces t5's default, which also decodes the targets.

    That fails without a TPU, where the targets are text already.
    """
    return [float(result["scores"]) for result in results], None


def _write_outputs_too(mesh_utils: Any) -> None:
    """A twin's predictions are its raw scores: save them as t5's Model API does, as `_outputs`."""
    write_lines = mesh_utils.write_lines_to_file

    def write(lines: Sequence[object], filename: str) -> None:
        write_lines(lines, filename)
        match = re.fullmatch(r"(.+)_\d+_predictions", PurePath(filename).name)
        if match and match[1] in seqio.TaskRegistry.names() and _is_twin(match[1]):
            write_lines(lines, filename.removesuffix("predictions") + "outputs")

    mesh_utils.write_lines_to_file = write


def _mixture_vocabularies() -> tuple[seqio.Vocabulary, seqio.Vocabulary]:
    """Given no mixture, t5 would fall back on a vocabulary in Google Cloud Storage."""
    name = _setting("%MIXTURE_NAME")
    check_mixture(name, _setting("utils.run.mode"))
    features = seqio.get_mixture_or_task(name).output_features
    vocabulary = features["targets"].vocabulary
    shifted = isinstance(vocabulary, SpecVocabulary) and vocabulary.spec.shift
    if shifted and _setting("utils.run.init_checkpoint"):
        # Both sizes are padded to 32,128 rows, so the checkpoint would load without complaint.
        log.warn(
            f"{name} has shifted ids, and T5's released checkpoints do not. To start from one of "
            "those, set PROMPTMIX_VOCABULARY=t5."
        )
    return features["inputs"].vocabulary, vocabulary


def check_mixture(name: str | None, mode: str | None) -> None:
    """Refuses a name that seqio lacks, and tasks whose metrics do not fit t5's `mode`."""
    known = [*seqio.MixtureRegistry.names(), *seqio.TaskRegistry.names()]
    if name is None:
        raise ExperimentError(
            f"No mixture is named. Add --gin_param=\"MIXTURE_NAME='NAME'\". {suggest('', known)}"
        )
    if name not in known:
        raise ExperimentError(
            f"MIXTURE_NAME is {name!r}, and the experiment (-e) has no such mixture or task. "
            + suggest(str(name), known)
        )
    for task in seqio.get_subtasks(seqio.get_mixture_or_task(name)):
        if not isinstance(task.source, PromptedSource):
            continue
        if AUDIO in task.output_features:
            raise ExperimentError(
                f"{name} is in an experiment with a speech dataset, and t5's models take no "
                "audio. Name an experiment (-e) of text datasets alone."
            )
        if mode == "score_eval" and not _is_twin(task.name):
            raise ExperimentError(
                f"{name} cannot be ranked, as {task.name} is not a `_score_eval` twin. "
                "Name a mixture of twins, or generate with t5's eval.gin."
            )
        if mode == "eval" and _is_twin(task.name):
            raise ExperimentError(
                f"{name} is scored by ranking, as {task.name} is a twin. Use score.gin."
            )


def _is_twin(name: str) -> bool:
    source = seqio.TaskRegistry.get(name).source
    return isinstance(source, PromptedSource) and source.task.score_eval


def _setting(name: str) -> Any:
    try:
        return gin.query_parameter(name)
    except ValueError:
        return None
