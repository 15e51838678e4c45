import pytest

from promptmix.evaluation.metrics import metric_names
from promptmix.system.errors import ExperimentError


def test_names_are_read_in_any_case_and_once(task_with):
    assert metric_names(task_with("rouge", "Other", "ACCURACY")) == ("ROUGE", "Accuracy")


def test_accuracy_is_for_twins_and_for_tasks_left_with_no_metric(task_with):
    for task in (task_with(), task_with("AUC"), task_with("BLEU", choices="a ||| b").twin):
        assert metric_names(task) == ("Accuracy",)


def test_a_datasets_class_metrics_replace_the_templates_only_with_fixed_choices(task_with):
    own = ("F1", "Accuracy")

    assert metric_names(task_with("BLEU", choices="a ||| b", dataset_metrics=own)) == own
    assert metric_names(task_with("BLEU", dataset_metrics=own)) == ("BLEU",)
    assert metric_names(task_with("BLEU", dataset_metrics=("ReCoRD",))) == ("ReCoRD",)


def test_an_unknown_name_gets_the_nearest(task_with):
    with pytest.raises(ExperimentError, match=r"'ask' names the unknown metric 'Rogue'.*'rouge'"):
        metric_names(task_with("Rogue"))
