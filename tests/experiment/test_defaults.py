"""The defaults of a user's own experiment, and the original's values in `t0` and `d4`."""

import pytest

import promptmix
from promptmix.system.errors import ExperimentError
from promptmix.system.migrations import changed_defaults, with_old_defaults

NEW = (0, False, False, False, True)
OLD = (2048, True, True, True, False)
OLD_LINES = """field_limit = 2048
missing = "print"
integer_labels = "positions"
cut = "end"
gate = false
evaluation_copies = "keep"
"""


def settings(task):
    prompt = task.prompt
    flags = (prompt.prints_missing, prompt.labels_are_positions, prompt.cuts_end)
    return (prompt.field_limit, *flags, task.dataset.gated)


@pytest.mark.parametrize(
    ("toml", "expected"), [("", NEW), (OLD_LINES, OLD), (f"[datasets.pets]\n{OLD_LINES}", OLD)]
)
def test_the_settings_reach_the_specs(write_experiment, toml, expected):
    assert settings(promptmix.load(write_experiment(toml=toml)).tasks["pets_say"]) == expected


@pytest.mark.parametrize("base", ["t0", "d4"])
def test_the_originals_values_bind_only_what_is_inherited(write_experiment, base):
    experiment = promptmix.load(write_experiment(toml=f'extends = "{base}"'))
    assert {settings(task) for task in promptmix.load(base).tasks.values()} == {OLD}
    assert settings(experiment.tasks["ag_news_classify"]) == OLD
    assert settings(experiment.tasks["pets_say"]) == NEW
    assert experiment.mixtures[f"{base}_train"].rate.kind == "t0"
    assert experiment.mixtures["train"].rate.kind == "by_dataset"
    assert experiment.input_eos is None


def test_the_top_of_a_file_binds_inherited_datasets_and_is_handed_on(write_experiment, tmp_path):
    (tmp_path / "base.toml").write_text('extends = "t0"\nfield_limit = 99\ninput_eos = false')
    experiment = promptmix.load(write_experiment(toml='extends = "base.toml"'))
    assert {task.prompt.field_limit for task in experiment.tasks.values()} == {99}
    assert experiment.input_eos is False


def test_a_wrong_value_is_refused_with_its_line(write_experiment):
    with pytest.raises(ExperimentError, match=r"mine\.toml:4: .*'keep'.*drop, print"):
        promptmix.load(write_experiment(toml='[local]\nmissing = "keep"'))


def test_old_defaults_are_the_old_settings_written_out(write_experiment):
    new = promptmix.load(write_experiment())
    old = with_old_defaults(new)
    rates = 'rate = "t0"\nglob_rate = "examples"\ncount_rows = "all"\nwrong_prompts = "keep"'
    assert old == promptmix.load(write_experiment(toml=OLD_LINES + rates))
    assert with_old_defaults(new.tasks["pets_say"]) == old.tasks["pets_say"]
    assert old.tasks["pets_say"].prompt.cuts_end > new.tasks["pets_say"].prompt.cuts_end
    assert changed_defaults(old.tasks["pets_say"], "train") == {}


@pytest.mark.parametrize("toml", ["field_limit = 0", 'fit = "sentences"\ninputs_length = 99'])
def test_old_defaults_leave_what_is_written(write_experiment, toml):
    task = promptmix.load(write_experiment(toml=toml)).tasks["pets_say"]
    assert with_old_defaults(task).prompt.field_limit == 0
    assert "field_limit" not in changed_defaults(task, "train")
