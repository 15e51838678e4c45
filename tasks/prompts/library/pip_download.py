"""A script that saves a source archive from wherever `pip install` would take it.

Usage: pip_download.py NAME-VERSION SHA256 PATH

`pip download` will not do, since it runs the archive's setup.py. This is pip's install command,
with its settings, logins, certificates and retries, but with a download in place of its work. pip
has no public API and takes over logging, so this runs in a process of its own.
"""

import hashlib
import sys
from pathlib import Path
from typing import Any

# As pip begins the line for an index that gave nothing.
FAILED = "Could not fetch URL "


def _save(command: Any, options: Any, release: str, sha256: str, path: Path) -> int:
    session = command.get_default_session(options)
    finder = command._build_package_finder(options, session, ignore_requires_python=True)
    candidates = finder.find_all_candidates(release.rpartition("-")[0])
    links = [each.link for each in candidates if each.link.filename == f"{release}.tar.gz"]
    for link in links:
        try:
            as_stored = {"Accept-Encoding": "identity"}
            response = session.get(link.url_without_fragment, headers=as_stored, stream=True)
            response.raise_for_status()
            # Not decoded: some servers label every .gz file with `Content-Encoding: gzip`.
            archive = response.raw.read()
        except Exception as error:  # Those of pip's own copies of requests and urllib3.
            problem = str(error)
        else:
            if (digest := hashlib.sha256(archive).hexdigest()) == sha256:
                path.write_bytes(archive)
                return 0
            problem = f"it has SHA-256 {digest}, not {sha256}"
        sys.stdout.write(f"{FAILED}{link}: {problem}\n")
    return 1


def _main(release: str, sha256: str, path: str) -> int:
    from pip._internal.commands import create_command

    command: Any = create_command("install")
    command.ignore_require_venv = True
    command.run = lambda options, _: _save(command, options, release, sha256, Path(path))
    flags = ["--no-binary=:all:", "--no-cache-dir", "--no-input", "--disable-pip-version-check"]
    # Only its debug log says why an index gave nothing.
    return int(command.main([*flags, "-vv"]))


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
