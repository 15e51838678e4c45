"""A Beam file system, vault://, that no path reaches, and workers that share nothing else.

Objects lie flat in $VAULT under quoted names. As on HDFS, renaming onto a file fails.
"""

import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from apache_beam.io.filesystem import BeamIOError, FileMetadata, FileSystem

VAULT = Path(os.environ["VAULT"])


def stored(url):
    return VAULT / quote(url, safe="")


class Vault(FileSystem):
    @classmethod
    def scheme(cls):
        return "vault"

    def join(self, basepath, *paths):
        return "/".join([basepath.rstrip("/"), *paths])

    def split(self, path):
        return tuple(path.rsplit("/", 1))

    def has_dirs(self):
        return False

    def _list(self, dir_or_prefix):
        for file in VAULT.iterdir():
            if unquote(file.name).startswith(dir_or_prefix):
                with suppress(FileNotFoundError):
                    yield self.metadata(unquote(file.name))

    def metadata(self, path):
        return FileMetadata(path, self.size(path))

    def size(self, path):
        return stored(path).stat().st_size

    def exists(self, path):
        return stored(path).exists()

    def create(self, path, mime_type=None, compression_type=None):
        return stored(path).open("wb")

    def open(self, path, mime_type=None, compression_type=None):
        return stored(path).open("rb")

    def rename(self, source_file_names, destination_file_names):
        for source, destination in zip(source_file_names, destination_file_names, strict=True):
            if (refused := os.environ.get("VAULT_REFUSES")) and refused in destination:
                raise OSError("quota exceeded")
            if self.exists(destination):
                raise BeamIOError("exists")
            stored(source).rename(stored(destination))

    def delete(self, paths):
        for path in paths:
            stored(path).unlink()

    mkdirs = copy = checksum = last_updated = None


def keep_to_own_disk(launchers, workers):
    # A worker's child processes are on its machine.
    own = os.environ.setdefault("OWN_DISK", tempfile.mkdtemp(dir=workers))
    os.environ["PROMPTMIX_HOME"] = tempfile.tempdir = own

    def refuse(event, arguments):
        path = str(arguments[0]) if event in ("open", "os.mkdir") else ""
        if path.startswith((launchers, workers)) and not path.startswith(own) and path != workers:
            raise RuntimeError(f"{path} is on another machine")

    sys.addaudithook(refuse)


# Beam sets this for its worker processes.
if "CONTROL_API_SERVICE_DESCRIPTOR" in os.environ:
    keep_to_own_disk(os.environ["LAUNCHER_DISK"], os.environ["WORKER_DISKS"])
