"""promptmix as a user gets it: installed, and run far from the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[1]
# Exits instead of raising, so that a library cannot catch the error and carry on.
NO_NETWORK = """
import os, socket, sys

def refuse(event, args):
    if event == "socket.getaddrinfo" or (
        event == "socket.connect" and args[0].family != socket.AF_UNIX
    ):
        print("used the network:", args, file=sys.stderr, flush=True)
        os._exit(99)

sys.addaudithook(refuse)
"""


def run(*command, cwd, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        command, cwd=cwd, env=inherited | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_in(folder):
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {path for path in paths if "__pycache__" not in path.parts}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, so that builds leave the checkout alone."""
    folder = tmp_path_factory.mktemp("repository")
    listed = run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=CHECKOUT)
    for name in listed.split("\0"):
        if (CHECKOUT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    run("git", *author, "commit", "--no-gpg-sign", "-m", "Snapshot", cwd=folder)
    return folder


@pytest.fixture(params=["wheel", "git"])
def requirement(request, repository, tmp_path):
    if request.param == "git":
        return f"git+{repository.as_uri()}"
    # `build` makes the wheel from the source archive, so this covers both.
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, cwd=repository)
    (wheel,) = tmp_path.glob("*.whl")
    return wheel


@pytest.fixture
def environment(tmp_path):
    """An empty environment that borrows the dependencies of the running one."""
    folder = tmp_path / "environment"
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    # Python does not read the .pth files of a folder added this way, so the editable install of
    # the checkout stays out of reach.
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return folder


def test_the_installed_package_is_whole_and_its_demo_runs_offline(
    repository, requirement, environment, tmp_path
):
    python = environment / "bin" / "python"
    alone = ("--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed")
    run(python, "-m", "pip", "install", *alone, requirement, cwd=tmp_path)

    where = run(python, "-c", "import promptmix; print(promptmix.__path__[0])", cwd=tmp_path)
    package = Path(where.strip())
    assert package.is_relative_to(environment)
    data = {"data" / path for path in files_in(repository / "data")}
    assert files_in(package) == files_in(repository / "tasks") | data

    (tmp_path / "sitecustomize.py").write_text(NO_NETWORK)
    output = run(
        environment / "bin" / "promptmix",
        "demo",
        cwd=tmp_path,
        PYTHONPATH=str(tmp_path),
        PROMPTMIX_HOME=str(tmp_path / "home"),
        HF_HOME=str(tmp_path / "hub"),
    )
    assert "sample_train" in output
