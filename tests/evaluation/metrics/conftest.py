from dataclasses import replace

import pytest

import promptmix
from promptmix.evaluation.metrics import Truth, score_predictions
from promptmix.prompts.prompt import Prompt, Template


@pytest.fixture(scope="session")
def task_with():
    """Makes a task from the names of its metrics and the text of its answer choices."""
    base = next(iter(promptmix.load("sample").tasks.values())).base

    def make(*metrics, choices=None, dataset_metrics=()):
        template = Template("ask", "q ||| a", answer_choices=choices, metrics=metrics)
        return replace(base, prompt=Prompt(template), dataset_metrics=dataset_metrics)

    return make


@pytest.fixture(scope="session")
def score(task_with):
    """Scores predictions. A target is one answer, or a list of all that are right."""

    def run(metrics, targets, predictions, choices=None, groups=None):
        task = task_with(*metrics.split(", "), choices=choices)
        truths = []
        for target, group in zip(targets, groups or [None] * len(targets), strict=True):
            answers = [target] if isinstance(target, str) else target
            row = {"targets_pretokenized": answers[0], "references": answers}
            row["answer_choices"] = task.prompt.fixed_choices or ()
            truths.append(replace(Truth.from_example(row), group=group))
        return score_predictions(task, truths, predictions)

    return run
