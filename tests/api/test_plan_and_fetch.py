import pytest

import promptmix
from promptmix.system.errors import UsageError


@pytest.mark.parametrize(
    ("names", "options"),
    [
        ([], {}),
        (["sample_train"], {}),
        (["sample_train"], {"examples": 500}),
        (["sample_train"], {"against": "reviews_*"}),
    ],
)
def test_a_plan_is_what_the_command_prints(cli, names, options):
    flags = [part for key, value in options.items() for part in (f"--{key}", value)]
    result = promptmix.plan(*names, experiment="sample", **options)
    assert result.to_json() == cli("plan", *names, *flags, "-e", "sample", "--json").json
    assert len(repr(result)) < 100


def test_a_plan_as_a_table(write_experiment):
    frame = promptmix.plan("train", write_experiment()).to_pandas()
    shared = {"dataset": "pets", "category": "", "rate": 5, "share": 0.5}
    assert frame.to_dict("records") == [{"name": n, **shared} for n in ("pets_kind", "pets_say")]
    frame = promptmix.plan("train", write_experiment(), examples=40).to_pandas()
    assert list(frame["epochs"]) == [2, 2]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        (None, {"examples": 5}, "examples= needs a mixture"),
        ("sample_train", {"against": "a", "padding": True}, "padding= cannot be used with against"),
        ("sample_train", {"examples": 0}, "examples=0 is not valid"),
        ("sample_train", {"length": 9}, "length=9 has no effect"),
    ],
)
def test_an_error_names_the_keyword(name, options, message):
    with pytest.raises(UsageError, match=message):
        promptmix.plan(name, "sample", **options)


def test_fetch_is_what_the_command_prints_and_goes_on_past_a_failure(cli, write_experiment):
    path = write_experiment("dataset,source\ngone,gone.csv\npets,pets\n", templates=None)
    (path.parent / "templates/gone").symlink_to("pets")
    result = promptmix.fetch("train", path)
    assert result.to_json() == cli("fetch", "train", "-e", path, "--json").json
    assert repr(result) == "<Fetched 1 dataset ready; failed: gone>"
    assert result.to_pandas().set_index("dataset").loc["pets", "train"] == 10
