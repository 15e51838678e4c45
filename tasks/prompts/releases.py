"""promptsource's template files, taken once from the user's package index.

promptsource does not install on current Python, so its source archive is downloaded and only the
templates are unpacked. None of its code is written to disk or run.
"""

import ast
import hashlib
import io
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from importlib.machinery import PathFinder
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, cast

from .. import settings
from ..errors import TemplateError
from ..locks import locked
from .template_files import FILE_NAME

if TYPE_CHECKING:
    from unearth import PackageFinder
    from unearth.fetchers import Fetcher

# The SHA-256 of each release's source archive.
RELEASES = {
    "promptsource-0.1.0": "726289b468dbd3148d11e37a9959587f4dc560a5b9e95e7ace540e6727646178",
    "promptsource-0.2.3": "f106c889778a0fe5590e7183904bf964e1a01691c8a29451e44f3df5ddef05f5",
}
_LAYOUT_VERSION = "v1"
_CONNECT_SECONDS = 5.0
_READ_SECONDS = 20.0


def release_folder(release: str) -> Path:
    """The folder of a release's `<dataset>[/<subset>]/templates.yaml`, downloaded on first use."""
    folder = settings.home() / "templates" / _LAYOUT_VERSION / release
    if folder.is_dir():
        return folder

    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with locked(folder.parent / f"{release}.lock"):
            if not folder.is_dir():  # Another process may have held the lock to fetch it.
                _unpack(_download(release), folder)
    except OSError as error:
        raise TemplateError(
            f"Cannot write the templates to {folder}: {error.strerror}. "
            "Set PROMPTMIX_HOME to a folder that you can write to."
        ) from None
    return folder


def _download(release: str) -> bytes:
    from httpx2 import HTTPError, InvalidURL

    print(f"Fetching the templates of {release} (first use only)", file=sys.stderr)
    failures = []
    for source, finder in _finders(_pip_settings()):
        try:
            return _verified_archive(finder, release)
        except (HTTPError, InvalidURL, LookupError, OSError, ValueError) as error:
            failures.append(f"{source}: {str(error) or type(error).__name__}")
    raise TemplateError(
        f"Cannot fetch the templates of {release} ({'; '.join(failures) or 'no index is set'}). "
        "Connect to the network or set PIP_INDEX_URL, and try again. To work offline, run "
        "`promptmix fetch` on another machine and copy its PROMPTMIX_HOME here "
        f"({settings.home()}), set PIP_FIND_LINKS to a folder that holds {release}.tar.gz, or set "
        "PROMPTMIX_TEMPLATES to a folder of templates."
    )


def _verified_archive(finder: "PackageFinder", release: str) -> bytes:
    from logging.handlers import BufferingHandler

    # unearth logs why an index gave nothing (a refused login, say) and does not raise.
    log, warnings = logging.getLogger("unearth"), BufferingHandler(capacity=100)
    warnings.setLevel(logging.WARNING)
    log.addHandler(warnings)
    try:
        package = finder.find_best_match(release.replace("-", "==")).best
    finally:
        log.removeHandler(warnings)
    if package is None:
        reasons = ", ".join(record.getMessage() for record in warnings.buffer)
        raise LookupError(reasons or "it offers no such source archive")
    response = finder.session.get(package.link.url_without_fragment)
    if response.status_code != 200:
        raise LookupError(f"the download answered with status {response.status_code}")
    archive = response.content
    if (digest := hashlib.sha256(archive).hexdigest()) != RELEASES[release]:
        raise LookupError(f"its archive has SHA-256 {digest}, not {RELEASES[release]}")
    return archive


def _finders(pip: Mapping[str, str]) -> Iterator[tuple[str, "PackageFinder"]]:
    """A name and a finder for each place that pip would look, so that each can fail alone."""
    import ssl

    from httpx2 import InvalidURL, Timeout
    from unearth import Link, PackageFinder
    from unearth.auth import MultiDomainBasicAuth
    from unearth.fetchers import PyPIClient

    sources = [(url, "find_links") for url in pip.get("find-links", "").split()]
    indexes = [pip.get("index-url") or PackageFinder().sources[0]["url"]]
    indexes += pip.get("extra-index-url", "").split()
    if pip.get("no-index", "").lower() not in ("1", "true", "yes", "on"):
        sources += [(url, "index") for url in indexes]

    try:
        verify = ssl.create_default_context(cafile=pip["cert"]) if pip.get("cert") else True
    except OSError as error:
        raise TemplateError(
            f"Cannot load {pip['cert']}, the certificates in pip's `cert` setting: "
            f"{error.strerror}. Correct or remove the setting."
        ) from None
    proxy = pip.get("proxy") or None
    try:
        session = PyPIClient(
            trusted_hosts=pip.get("trusted-host", "").split(),
            verify=verify,
            # pip takes "host:port" for an HTTP proxy; httpx does not.
            proxy=f"http://{proxy}" if proxy and "://" not in proxy else proxy,
            timeout=Timeout(_READ_SECONDS, connect=_CONNECT_SECONDS),
            follow_redirects=True,
        )
    except (ImportError, InvalidURL, ValueError):  # Their text may hold a password.
        raise TemplateError(
            "Cannot fetch templates with pip's `proxy` and `trusted-host` settings and the "
            "*_PROXY variables as they are. Write a proxy as http://host:port, or install socksio "
            "for a socks5:// one."
        ) from None
    with session:
        session.auth = MultiDomainBasicAuth(prompting=False, index_urls=indexes)
        for url, kind in sources:
            # unearth's own client does not match its protocol's annotations.
            fetcher = cast("Fetcher", session)
            finder = PackageFinder(fetcher, ignore_compatibility=True, no_binary=[":all:"])
            finder.sources = [{"url": url, "type": kind}]
            yield Link(url).redacted, finder


def _pip_settings() -> dict[str, str]:
    """What pip's configuration files and PIP_* variables say, by option name."""
    # After importlib.util.find_spec("pip"), importing setuptools fails on Python 3.11.
    has_pip = PathFinder.find_spec("pip")
    # An environment made by uv has no pip of its own, but its user may still have configured one.
    pip = [sys.executable, "-m", "pip"] if has_pip else ["pip3"]
    listing = ""
    if shutil.which(pip[0]):
        listing = subprocess.run([*pip, "config", "list"], capture_output=True, text=True).stdout

    options = {}
    for section in ("global.", "install.", "download."):
        for line in listing.splitlines():
            if line.startswith(section):
                name, _, value = line.removeprefix(section).partition("=")
                options[name] = ast.literal_eval(value)
    for name, value in os.environ.items():
        if name.startswith("PIP_") and value:
            options[name.removeprefix("PIP_").lower().replace("_", "-")] = value
    return options


def _unpack(archive: bytes, folder: Path) -> None:
    """Makes `folder` appear whole. The checksum vouches for the paths in the archive."""
    import tarfile

    with (
        tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch,
        tarfile.open(fileobj=io.BytesIO(archive)) as tar,
    ):
        unpacked = Path(scratch, folder.name)
        for member in tar:
            parts = PurePosixPath(member.name).parts
            wanted = parts[1:3] == ("promptsource", "templates") and parts[-1] == FILE_NAME
            if wanted and (content := tar.extractfile(member)):
                path = unpacked.joinpath(*parts[3:])
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.read())
        unpacked.rename(folder)
