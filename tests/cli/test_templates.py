import pytest
import yaml

import promptmix

LOCATIONS = 'templates = ["templates", "shelf"]'
SHELF = {
    "films": [
        {"name": "Good film?", "jinja": "{{ review }} Any good? ||| yes", "metrics": ["Accuracy"]},
        {"name": "kind", "jinja": "{{ text }} ||| film"},
    ],
    "glue/mrpc": [{"name": "same", "jinja": "{{ text }} ||| same", "answer_choices": "same ||| x"}],
    "glue/rte": [{"name": "same", "jinja": "Good: {{ text }} ||| true", "original_task": False}],
    "pets": [{"name": "hidden", "jinja": "{{ text }} ||| pet"}],
}


@pytest.fixture
def run(cli, write_experiment, tmp_path):
    for dataset, entries in SHELF.items():
        (folder := tmp_path / "shelf" / dataset).mkdir(parents=True)
        (folder / "templates.yaml").write_text(yaml.safe_dump({"templates": entries}))
    write_experiment(toml=LOCATIONS)
    return lambda *arguments: cli("templates", "-e", tmp_path / "mine.csv", *arguments)


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        ([], ["Good film?", "kind", "same", "same", "kind", "say"]),
        (["pets"], ["kind", "say"]),
        (["glue"], ["same", "same"]),
        (["--search", "GOOD accuracy"], ["Good film?"]),
        (["g*", "--search", "good"], ["same"]),
    ],
)
def test_templates_are_listed_from_the_first_location_that_has_them(run, arguments, names):
    assert [each["name"] for each in run(*arguments, "--json").json["templates"]] == names


def test_a_listing_shows_what_a_template_holds(run):
    assert run("glue/mrpc").out.splitlines()[:4] == [
        "glue/mrpc: same",
        "  {{ text }} ||| same",
        "Choices: same ||| x",
        "Metrics: none. Original task: yes. From shelf.",
    ]
    assert "6 templates of 4 datasets" in run().out
    assert "add --from promptsource" in run("--search", "absent").out


def test_a_name_that_ends_in_a_space_is_found_without_it(run, tmp_path):
    assert run("films", "--copy", "kind", "--to", "pets", "--as", "spaced ").status == 0
    assert run("pets", "--copy", "spaced", "--to", "pets", "--as", "again").status == 0


def test_a_copy_makes_a_task_and_tells_of_a_column_that_is_missing(run, tmp_path):
    done = run("--copy", "Good film?", "--to", "pets", "--json")
    assert done.json["tasks"] == ["pets_Good_film_"]
    assert "reads 'review', which the data lacks" in done.err
    written = (tmp_path / "templates/pets/templates.yaml").read_text()
    assert "# Copied from shelf: films, 'Good film?'.\n- name: Good film?\n" in written

    assert run("--copy", "glue_mrpc_same", "--to", "pets").err == ""


def test_a_first_copy_does_not_hide_the_templates_in_use(run, tmp_path):
    (tmp_path / "templates/pets/templates.yaml").unlink()
    assert "also got 1 other template" in run("films", "--copy", "kind", "--to", "pets").out
    assert list(promptmix.load(tmp_path / "mine.csv").tasks) == ["pets_hidden", "pets_kind"]


def test_a_copy_for_a_dataset_outside_the_sheet_is_made_with_a_warning(run, tmp_path):
    assert "Did you mean 'pets'" in run("films", "--copy", "kind", "--to", "pest").err
    assert (tmp_path / "templates/pest/templates.yaml").exists()


@pytest.mark.parametrize(
    ("arguments", "toml", "message"),
    [
        ("flims", "", "Did you mean 'films'? To look in promptsource, add --from"),
        ("films --copy kidn --to pets", "", "Did you mean 'kind'"),
        ("--copy same --to pets", "", "Choose from glue/mrpc, glue/rte"),
        ("films --copy kind --to pets", "", "has the template 'kind' already"),
        ("films --copy kind --to pets --as kind-score-eval", "", "task pets_kind_score_eval"),
        ("films --copy kind --to ../pets", "", "is not a dataset"),
        ("films --copy kind --to pets", "datasets.pets.templates_of = 'films'", "templates_of"),
        ("pets --copy kind --to reviews -e sample --from {}", "", "sample cannot be changed"),
        ("films --copy kind", "", "needs --to"),
    ],
)
def test_a_refused_copy_writes_nothing(run, write_experiment, tmp_path, arguments, toml, message):
    write_experiment(toml=f"{LOCATIONS}\n{toml}")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.yaml")}
    done = run(*(word.format(tmp_path / "templates") for word in arguments.split()))
    assert done.status
    assert message in done.err
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.yaml")} == before
