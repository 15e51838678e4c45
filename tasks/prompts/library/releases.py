"""promptsource's template files, taken once from the user's package index.

promptsource does not install on current Python, so its source archive is downloaded and only the
templates are unpacked. None of its code is written to disk or run.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path, PurePosixPath

from ...system import settings
from ...system.downloads import checked_folder, seal_folder
from ...system.errors import TemplateError
from ...system.home_cache import home_lock
from ...system.progress import status
from . import pip_download
from .files import FILE_NAME

# The SHA-256 of each release's source archive.
RELEASES = {
    "promptsource-0.1.0": "726289b468dbd3148d11e37a9959587f4dc560a5b9e95e7ace540e6727646178",
    "promptsource-0.2.3": "f106c889778a0fe5590e7183904bf964e1a01691c8a29451e44f3df5ddef05f5",
}
_LAYOUT_VERSION = "v1"
_TESTED_PIP = "26.3.1"


def release_folder(release: str) -> Path:
    """The folder of a release's `<dataset>[/<subset>]/templates.yaml`, downloaded on first use."""
    folder = settings.home() / "templates" / _LAYOUT_VERSION / release
    if not folder.is_dir():
        with home_lock(folder.parent / f"{release}.lock", TemplateError):
            if not folder.is_dir():  # Another process may have held the lock to fetch it.
                _fetch(release, folder)
    return checked_folder(folder)


def _fetch(release: str, folder: Path) -> None:
    """Downloads and unpacks the templates. `folder` appears atomically."""
    status(f"Fetching the templates of {release} (first use only)")
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        archive, unpacked = Path(scratch, "archive"), Path(scratch, release)
        _download(release, archive)
        _unpack(archive, unpacked)
        seal_folder(unpacked, f"**/{FILE_NAME}")
        unpacked.rename(folder)


def _download(release: str, archive: Path) -> None:
    # -P: the script's neighbours must not hide the modules that pip imports.
    script = [sys.executable, "-P", pip_download.__file__]
    command = [*script, release, RELEASES[release], str(archive)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if not done.returncode:
        return
    last = done.stderr.strip().rpartition("\n")[2]
    failures = re.findall(f"{pip_download.FAILED}(.*?)(?: - skipping)?$", done.stdout, re.MULTILINE)
    causes = "; ".join(failures) or last or "pip's indexes offer no such source archive"
    causes = re.sub(r"//[^/\s]*@", "//", causes)  # A proxy's password.
    raise TemplateError(
        f"Cannot fetch the templates of {release} ({causes}). "
        "Connect to the network or set PIP_INDEX_URL, and try again. To work offline, run "
        "`promptmix fetch` on another machine and copy its PROMPTMIX_HOME here "
        f"({settings.home()}), set PIP_FIND_LINKS to a folder that holds {release}.tar.gz, or set "
        "PROMPTMIX_TEMPLATES to a folder of templates. If pip itself is missing or fails, "
        f"install pip=={_TESTED_PIP} for {sys.executable}."
    )


def _unpack(archive: Path, folder: Path) -> None:
    """Unpacks the template files. Their paths are trusted, since the checksum was verified."""
    import tarfile

    with tarfile.open(archive) as tar:
        for member in tar:
            parts = PurePosixPath(member.name).parts
            wanted = parts[1:3] == ("promptsource", "templates") and parts[-1] == FILE_NAME
            if wanted and (content := tar.extractfile(member)):
                path = folder.joinpath(*parts[3:])
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.read())
