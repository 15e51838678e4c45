import os
from textwrap import shorten
from typing import Any

from ..api.plan import plan
from ..experiment.loading import load
from ..experiment.specs import Experiment, MixtureSpec
from ..registry.quiet import quiet_tensorflow_import
from ..system.errors import ExperimentError
from ..vocabulary import load_encoder
from .flags import EXPERIMENT, Flag, with_flags
from .output import print_json, print_table, say, warn
from .plan import print_plan

_LENGTHS = {"inputs": 256, "targets": 32}
_PACKED_ROWS = 2
_RANKED_EXAMPLES = 6
# With these, the tables fit in 80 columns.
_INPUT_CHARACTERS, _TARGET_CHARACTERS = 36, 20


@with_flags(experiment=Flag(EXPERIMENT.names, "Another experiment to try."))
def demo(experiment: str = "sample", as_json: bool = False) -> None:
    """Try promptmix offline: plan the sample, register it in seqio and read batches."""
    if experiment == "sample":
        # Settings that are meant for real experiments would need the network or other templates.
        for setting in ("PROMPTMIX_TEMPLATES", "PROMPTMIX_VOCABULARY"):
            os.environ.pop(setting, None)
    loaded = load(experiment)
    training = _first_mixture(loaded, score_eval=False)
    ranking = _first_mixture(loaded, score_eval=True).tasks[0]
    planned = plan(training.name, loaded)
    if not as_json:
        print_plan(plan(None, loaded), loaded.tasks)
        print_plan(planned, loaded.tasks)

    warn("loading TensorFlow and seqio, which takes a few seconds", "note")
    # TensorFlow logs a missing GPU as an error. A real failure raises, and so is still shown.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with quiet_tensorflow_import():
        from ..registry.batches import first_examples, packed_examples
        from ..registry.registration import register_experiment
    register_experiment(loaded)
    packed = packed_examples(training.name, _LENGTHS, _PACKED_ROWS)
    ranked = first_examples(ranking.name, ranking.dataset.source.eval_split(), _RANKED_EXAMPLES)

    if as_json:
        print_json({"plan": planned.to_json(), "packed_batch": packed, "rank_batch": ranked})
        return
    say(f"Registered {len(loaded.tasks)} tasks and {len(loaded.mixtures)} mixtures in seqio.\n")
    _print_packed(loaded, training.name, packed)
    print_table(
        f"A rank-classification batch of {ranking.name}",
        ["idx", "Input", "Choice", "is_correct"],
        (
            [
                x["idx"],
                shorten(x["inputs_pretokenized"], _INPUT_CHARACTERS),
                x["targets_pretokenized"],
                "yes" * x["is_correct"],
            ]
            for x in ranked
        ),
    )


def _first_mixture(experiment: Experiment, *, score_eval: bool) -> MixtureSpec:
    for mixture in experiment.mixtures.values():
        if mixture.tasks and mixture.tasks[0].score_eval == score_eval:
            return mixture
    form = "score_eval" if score_eval else "text"
    raise ExperimentError(f'The demo needs a mixture with form = "{form}". Add one to the TOML.')


def _print_packed(experiment: Experiment, name: str, packed: list[dict[str, Any]]) -> None:
    decode = load_encoder(experiment.vocabulary).decode
    print_table(
        f"A packed batch of {name}: {_PACKED_ROWS} rows of {_LENGTHS['inputs']} input tokens",
        [">Row", ">Segment", ">Tokens", "Input", "Target"],
        (
            [
                x["row"],
                x["segment"],
                len(x["inputs"]),
                shorten(decode(x["inputs"]), _INPUT_CHARACTERS),
                shorten(decode(x["targets"]), _TARGET_CHARACTERS),
            ]
            for x in packed
        ),
    )
