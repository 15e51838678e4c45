import hashlib
import io
import os
import socket
import subprocess
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from promptmix.prompts.library import TemplateLibrary, pip_download
from promptmix.prompts.library.files import read_templates
from promptmix.prompts.library.releases import RELEASES, release_folder
from promptmix.system.errors import TemplateError

RELEASE = "promptsource-0.1.0"
ARCHIVE = f"/files/{RELEASE}.tar.gz"
TEMPLATES = b"templates:\n- {name: released, jinja: x ||| y}"


def make_archive():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        names = ("templates/glue/rte/templates.yaml", "templates/a.py", "templates.yaml")
        files = {f"promptsource/{name}": TEMPLATES for name in names}
        files["setup.py"] = b"import os; open(os.environ['PROMPTMIX_HOME'] + '/ran', 'w')"
        for name, content in files.items():
            member = tarfile.TarInfo(f"{RELEASE}/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


class IndexHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        page = self.server.pages.get(self.path)
        self.send_response(next(self.server.statuses, None) or (200 if page else 404))
        self.send_header("Content-Type", "text/html")
        if self.path.endswith(".gz"):  # As some servers do, although they compress nothing.
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        self.wfile.write(page or b"")

    def log_message(self, *args):
        pass


@pytest.fixture
def index(tmp_path, monkeypatch):
    """A package index on loopback, which is the only one that pip's settings name."""
    archive = make_archive()
    server = HTTPServer(("127.0.0.1", 0), IndexHandler)
    server.url = f"http://127.0.0.1:{server.server_port}/simple"
    server.asked, server.statuses = [], iter(())
    server.pages = {
        "/simple/promptsource/": f'<a href="{ARCHIVE}" data-requires-python="&lt;3.10">'.encode(),
        ARCHIVE: archive,
    }
    for name in list(os.environ):
        if name.startswith("PIP_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", server.url)
    monkeypatch.setenv("PIP_RETRIES", "0")
    monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path / "home"))
    monkeypatch.setitem(RELEASES, RELEASE, hashlib.sha256(archive).hexdigest())
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def unreachable():
    """The host and port of a socket that refuses every connection."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


def test_a_release_is_fetched_once_and_only_its_templates_are_kept(index, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_RETRIES", "1")
    monkeypatch.setenv("PIP_ONLY_BINARY", ":all:")
    index.statuses = iter([503, None, 503])

    release_folder(RELEASE)
    assert index.asked == ["/simple/promptsource/"] * 2 + [ARCHIVE] * 2
    assert not (tmp_path / "home/ran").exists()

    folder = release_folder(RELEASE)
    kept = {str(path.relative_to(folder)) for path in folder.rglob("*.*")}
    assert kept == {"glue/rte/templates.yaml", "checksums.json"}
    assert len(index.asked) == 4


def test_a_release_is_fetched_only_when_a_lookup_reaches_it(index, tmp_path):
    (tmp_path / "templates/imdb").mkdir(parents=True)
    (tmp_path / "templates/imdb/templates.yaml").write_text("templates: [{name: own, jinja: x}]")
    library = TemplateLibrary(["templates", RELEASE], tmp_path)

    assert library.templates("imdb")[0].name == "own"
    assert index.asked == []
    assert library.templates("glue/rte")[0].name == "released"


def test_a_changed_archive_is_refused(index, tmp_path):
    index.pages[ARCHIVE] += b"\0"

    with pytest.raises(TemplateError, match=f"has SHA-256 .*, not {RELEASES[RELEASE]}"):
        release_folder(RELEASE)
    assert list(tmp_path.rglob("templates.yaml")) == []


def test_no_network_gives_the_ways_out_and_no_password(index, unreachable, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", f"http://me:secret@{unreachable}/simple")

    with pytest.raises(TemplateError, match=r"refused.*promptmix fetch.*PROMPTMIX_TEMPL") as raised:
        release_folder(RELEASE)
    assert "secret" not in str(raised.value)


@pytest.mark.slow
def test_a_proxy_that_cannot_be_used_is_named_without_its_password(index, unreachable, monkeypatch):
    monkeypatch.setenv("PIP_PROXY", f"socks4://me:secret@{unreachable}")

    with pytest.raises(TemplateError, match=r"SOCKS") as raised:
        release_folder(RELEASE)
    assert "secret" not in str(raised.value)


@pytest.mark.slow
def test_the_certificates_in_requests_ca_bundle_are_used(index, unreachable, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", f"https://{unreachable}/simple")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "company.pem"))

    with pytest.raises(TemplateError, match=r"company\.pem"):
        release_folder(RELEASE)


@pytest.mark.slow
def test_an_index_that_refuses_is_quoted(index, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", index.url.replace("//", "//me:secret@") + "/elsewhere")

    with pytest.raises(TemplateError, match="404") as raised:
        release_folder(RELEASE)
    assert "secret" not in str(raised.value)


def test_pips_configuration_file_is_read_and_a_dead_index_is_passed_over(
    index, unreachable, tmp_path, monkeypatch
):
    config = tmp_path / "pip.conf"
    config.write_text(f"[install]\nextra-index-url = {index.url}\nfind-links =\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(config))
    monkeypatch.setenv("PIP_INDEX_URL", f"http://{unreachable}/simple")

    assert release_folder(RELEASE).is_dir()
    assert ARCHIVE in index.asked


def test_no_index_uses_a_folder_of_archives_alone(index, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("HOME", str(tmp_path.parent))
    monkeypatch.setenv("PIP_FIND_LINKS", f"~/{tmp_path.name}")
    with pytest.raises(TemplateError, match="offer no such source archive"):
        release_folder(RELEASE)

    (tmp_path / f"{RELEASE}.tar.gz").write_bytes(index.pages[ARCHIVE])
    assert release_folder(RELEASE).is_dir()
    assert index.asked == []


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        ("import sys; sys.modules['pip'] = None", "ModuleNotFoundError: .*pip"),
        (
            "from pip._internal.commands.install import InstallCommand\n"
            "InstallCommand._build_package_finder = lambda self: None",
            "TypeError: .*ignore_requires_python",
        ),
    ],
    ids=["missing", "changed"],
)
def test_a_pip_that_cannot_be_used_is_named_with_the_version_to_install(
    index, tmp_path, monkeypatch, harm, cause
):
    script = tmp_path / "script.py"
    script.write_text(f"{harm}\n{Path(pip_download.__file__).read_text()}")
    monkeypatch.setattr(pip_download, "__file__", str(script))

    with pytest.raises(TemplateError, match=f"{cause}.*install pip=="):
        release_folder(RELEASE)


def test_processes_that_start_together_download_once(index):
    code = (
        "from promptmix.prompts.library.releases import RELEASES, release_folder\n"
        f"RELEASES.update({RELEASES})\n"
        f"assert (release_folder({RELEASE!r}) / 'glue/rte/templates.yaml').is_file()"
    )
    processes = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(3)]

    assert [process.wait() for process in processes] == [0, 0, 0]
    assert index.asked.count(ARCHIVE) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "files", "templates"),
    [("promptsource-0.1.0", 272, 1966), ("promptsource-0.2.3", 279, 2085)],
)
def test_every_file_of_a_real_release_loads(release, files, templates):
    paths = list(release_folder(release).rglob("templates.yaml"))

    assert len(paths) == files
    assert sum(len(read_templates(path)) for path in paths) == templates
