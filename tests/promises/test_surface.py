"""What programs written against a release rely on. Add to `surface.json`; never take from it."""

import inspect
import json
import pkgutil
from pathlib import Path

import pytest
import typer

from promptmix.cli.app import app

SURFACE = json.loads(Path(__file__).with_name("surface.json").read_text())


def parameters(name):
    signature = inspect.signature(pkgutil.resolve_name(name))
    return [str(p.replace(annotation=p.empty)) for p in signature.parameters.values()]


def flags(command):
    options = typer.main.get_command(app).commands[command].params
    return {flag for x in options for flag in (*x.opts, *x.secondary_opts) if flag.startswith("-")}


@pytest.mark.parametrize("name", SURFACE["python"])
def test_a_function_keeps_its_parameters_and_gains_only_optional_ones(name):
    promised, actual = SURFACE["python"][name], parameters(name)
    assert actual[: len(promised)] == promised
    assert all("=" in parameter for parameter in actual[len(promised) :])


@pytest.mark.parametrize("command", SURFACE["commands"])
def test_a_command_keeps_its_flags(command):
    assert set(SURFACE["commands"][command]) <= flags(command)


def test_every_command_is_promised_and_documented():
    documented = (Path(__file__).parents[2] / "docs/commands.md").read_text()
    for command in typer.main.get_command(app).commands:
        assert command in SURFACE["commands"]
        assert f"`promptmix {command}" in documented
