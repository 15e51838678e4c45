"""Files under a URL, reached through Beam's file systems alone."""

import io
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from apache_beam.io.filesystem import BeamIOError
from apache_beam.io.filesystems import FileSystems

from ...system.errors import StoreError, option
from ...system.files import PARTIAL_SUFFIX, Files, atomic_path

_CHUNK_BYTES = 2**24


@dataclass(frozen=True)
class RemoteFiles(Files):
    """Paths are relative to `root`."""

    root: str

    def __post_init__(self) -> None:
        given = option("out", url := self.root)
        if set(url) & set("*?["):
            raise StoreError(f"{given}: Beam reads *, ? and [ as patterns. Choose another name.")
        try:
            FileSystems.get_filesystem(url)
        except ValueError:
            raise StoreError(
                f"{given}: Beam has no file system for it. Correct the scheme, or install what "
                "it needs: apache-beam[gcp], [aws], [azure] or [hadoop]."
            ) from None

    def place(self, path: Path) -> str:
        return str(FileSystems.join(self.root, *path.parts))

    def sizes(self, folder: Path) -> dict[str, int]:
        with self._explained(folder) as url:
            if FileSystems.get_filesystem(url).has_dirs() and not FileSystems.exists(url):
                return {}
            (match,) = FileSystems.match([FileSystems.join(url, "*")])
        return {FileSystems.split(f.path)[1]: f.size_in_bytes for f in match.metadata_list}

    def size(self, path: Path) -> int | None:
        with self._explained(path) as url:
            if not FileSystems.exists(url):
                return None
            return int(FileSystems.get_filesystem(url).size(url))

    @contextmanager
    def open(self, path: Path) -> Iterator[BinaryIO]:
        with self._explained(path) as url, FileSystems.open(url) as file:
            yield file

    def write(self, path: Path, content: bytes) -> None:
        self._put(io.BytesIO(content), len(content), path)

    def upload(self, local: Path, path: Path) -> None:
        with local.open("rb") as file:
            self._put(file, local.stat().st_size, path)

    def download(self, path: Path, local: Path) -> None:
        with self.open(path) as source, atomic_path(local) as scratch, scratch.open("wb") as file:
            shutil.copyfileobj(source, file, _CHUNK_BYTES)

    def remove(self, *paths: Path) -> None:
        with self._explained(Path()):
            FileSystems.delete(list(map(self.place, paths)))

    def remove_folder(self, folder: Path) -> None:
        self.remove(*(folder / name for name in self.sizes(folder)))

    def _put(self, source: BinaryIO, size: int, path: Path) -> None:
        scratch = self.place(path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}"))
        with self._explained(path) as url:
            if not size and FileSystems.get_scheme(url) == "s3":
                _put_empty_in_s3(url)
                return
            with FileSystems.create(scratch) as file:
                shutil.copyfileobj(source, file, _CHUNK_BYTES)
            try:
                FileSystems.rename([scratch], [url])
            except BeamIOError:
                # HDFS does not rename onto a file.
                if not (FileSystems.exists(url) and FileSystems.exists(scratch)):
                    raise
                FileSystems.delete([url])
                FileSystems.rename([scratch], [url])

    @contextmanager
    def _explained(self, path: Path) -> Iterator[str]:
        url = self.place(path)
        try:
            yield url
        # Each file system raises the errors of its own client.
        except Exception as error:
            raise StoreError(
                f"Cannot read or write {url} ({error}). Check the location, the permissions and "
                "the free space."
            ) from error


def _put_empty_in_s3(url: str) -> None:
    """Beam would complete an upload of no parts, which S3 refuses."""
    from apache_beam.io.aws.s3io import S3IO, parse_s3_path

    # Beam's own client, which has the endpoint and the credentials of its options.
    boto = S3IO(options=FileSystems.get_filesystem(url)._options).client.client
    bucket, key = parse_s3_path(url)
    boto.put_object(Bucket=bucket, Key=key, Body=b"")
