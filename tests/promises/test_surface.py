"""What programs written against a release rely on. Add to `surface.json`; never take from it."""

import importlib.util
import inspect
import json
import pkgutil
import re
from pathlib import Path

import pytest
import typer

import promptmix
from promptmix.cli.app import app

SURFACE = json.loads(Path(__file__).with_name("surface.json").read_text())
ALSO_DOCUMENTED = [
    *(f"promptmix.mixing.reader:Reader.{method}" for method in SURFACE["streams"]),
    "promptmix.vocabulary:HuggingFaceTokenizer",
    "promptmix.vocabulary:ModelSpec",
    "promptmix.vocabulary:VocabularySpec",
    "promptmix.vocabulary:load_tokenizer",
]


def assert_takes(function, promised):
    """And besides those, only optional parameters."""
    parameters = inspect.signature(function).parameters.values()
    actual = [str(p.replace(annotation=p.empty)) for p in parameters]
    assert actual[: len(promised)] == promised
    assert all("=" in parameter for parameter in actual[len(promised) :])


def flags(command):
    options = typer.main.get_command(app).commands[command].params
    return {flag for x in options for flag in (*x.opts, *x.secondary_opts) if flag.startswith("-")}


@pytest.mark.parametrize("name", SURFACE["python"])
def test_a_function_keeps_its_parameters_and_gains_only_optional_ones(name):
    assert_takes(pkgutil.resolve_name(name), SURFACE["python"][name])


def test_every_public_name_is_promised():
    promised = {*SURFACE["python"], *SURFACE["names"]}
    assert {f"promptmix:{name}" for name in promptmix.__all__} <= promised


@pytest.mark.parametrize("method", SURFACE["streams"])
def test_both_kinds_of_stream_keep_a_method(method):
    examples = promptmix.stream("claims_follows", "sample")
    for stream in (examples, promptmix.batches("claims_follows", "sample", batch_size=1)):
        assert_takes(getattr(type(stream), method), SURFACE["streams"][method])


@pytest.mark.parametrize("name", [*SURFACE["python"], *ALSO_DOCUMENTED])
def test_a_public_function_documents_every_parameter(name):
    function = pkgutil.resolve_name(name)
    text = inspect.getdoc(function) or ""
    if inspect.isclass(function):
        text += "\n" + (inspect.getdoc(function.__init__) or "")
    documented = re.findall(r"^ +\**(\w+):", text.partition("Args:")[2], re.MULTILINE)
    assert set(inspect.signature(function).parameters) - {"self"} <= set(documented)


@pytest.mark.parametrize("name", SURFACE["names"])
def test_a_documented_name_can_be_imported(name):
    assert pkgutil.resolve_name(name)


@pytest.mark.parametrize("name", SURFACE["registering modules"])
def test_a_module_that_registers_an_experiment_is_there(name):
    """Importing it would fetch the templates."""
    assert importlib.util.find_spec(name)


@pytest.mark.parametrize("command", SURFACE["commands"])
def test_a_command_keeps_its_flags(command):
    assert set(SURFACE["commands"][command]) <= flags(command)


def test_every_command_is_promised_and_documented():
    documented = (Path(__file__).parents[2] / "docs/reference/commands.md").read_text()
    for command in typer.main.get_command(app).commands:
        assert command in SURFACE["commands"]
        assert f"`promptmix {command}" in documented
