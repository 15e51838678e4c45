import pytest
import torch

import promptmix

TEMPLATES = {"pets": [{"name": "t", "jinja": "{{ (12 // n) }} {{ text }} ||| {{ text }}"}]}


def rows(count, bad):
    return {"pets": [{"text": f"pet {n}", "n": int(n != bad)} for n in range(count)]}


def test_a_failing_row_of_a_small_task_stops_a_run_before_step_1(train, write_experiment, tmp_path):
    write_experiment(rows=rows(200, bad=77), templates=TEMPLATES)
    result = train("run", 2, "--eval-every", 0)
    assert result.status == 1
    assert "row 77" in result.err
    assert not list(tmp_path.glob("run/step-*"))


def test_a_later_failure_saves_the_run_which_can_skip_the_row(train, write_experiment, tmp_path):
    sheet = write_experiment(rows=rows(9000, bad=None), templates=TEMPLATES)
    bad = next(promptmix.stream("train", sheet, start=5000))["row"]
    write_experiment(rows=rows(9000, bad), templates=TEMPLATES)
    options = ("--eval-every", 0, "--no-pack", "--batch-size", 2048, "--micro-batch-size", 2048)

    stopped = train("run", 4, *options)
    assert stopped.status == 1
    assert f"row {bad} " in stopped.err
    assert "--skip-failing-rows" in stopped.err
    # The row is in step 3, and reading ahead may meet it a step sooner.
    [saved] = (tmp_path / "run").glob("step-00000[12]")
    assert f"Step {saved.name[-1]} is saved" in stopped.err
    counts = train("run", 4, *options, "--skip-failing-rows", "--workers", 0).json["counts"]
    assert (counts["examples"], counts["failing_rows"]) == (8192, 1)


def test_workers_do_not_change_the_weights(train, weights):
    for workers in (0, 2):
        train(f"run{workers}", 3, "--workers", workers, "--eval-every", 0)
    torch.testing.assert_close(weights("run0"), weights("run2"), rtol=0, atol=0)


def test_row_lengths_widen_the_rows_and_belong_to_the_run(train):
    counts = train("run", 1, "--row-lengths", "40,16", "--eval-every", 0).json["counts"]
    assert counts["input_tokens"] + counts["input_padding"] == 4 * 40
    assert "--row-lengths was [40, 16]" in train("run", 2).err


@pytest.mark.parametrize(
    ("options", "told"),
    [(["40"], "two numbers"), (["8,16"], "24,12 or more"), (["40,16", "--no-pack"], "packed")],
)
def test_row_lengths_that_cannot_work_are_refused(train, options, told):
    assert told in train("run", 1, "--row-lengths", *options).err
