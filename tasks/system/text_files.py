"""Users' files as bytes, text or lines, unpacked if they are compressed."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TextIO

from .errors import PromptmixError, SourceError

MAX_LINE_CHARACTERS = 2**26
COMPRESSIONS = {".gz": "gzip", ".zst": "Zstandard"}
# Bytes that are not UTF-8 decode to surrogates; NUL gives away UTF-16 and binary files.
NOT_TEXT = re.compile("[\0\udc80-\udcff]")


def read_text(
    path: Path, kind: type[PromptmixError], most_bytes: int = 0, if_larger: str = "Shorten it."
) -> str:
    """The whole of a UTF-8 file. Raises `kind` if it cannot be read, or is over `most_bytes`."""
    try:
        if most_bytes and path.stat().st_size > most_bytes:
            raise kind(f"{path}: the file is over {most_bytes:,} bytes. {if_larger}")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise kind(not_utf8(path, error)) from None
    except OSError as error:
        raise kind(f"{path}: cannot be read: {error.strerror}.") from None


def not_utf8(place: Path | str, error: UnicodeDecodeError) -> str:
    line = error.object.count(b"\n", 0, error.start) + 1
    return f"{place}:{line}: the file is not UTF-8 text. Save it as UTF-8."


def read_lines(path: Path) -> Iterator[str]:
    """The lines of a UTF-8 file, which may be compressed, with line ends turned to `\\n`."""
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), 1):
            if len(line) == MAX_LINE_CHARACTERS:
                raise SourceError(
                    f"{path}:{number}: the line reaches the limit of "
                    f"{MAX_LINE_CHARACTERS:,} characters. Put each row on a line of its own."
                )
            if "\0" in line or not (line.isascii() or _is_utf8(line)):
                raise SourceError(
                    f"{path}:{number}: this is not UTF-8 text, or it holds a NUL. "
                    "Save the file as UTF-8 text."
                )
            yield line


def _is_utf8(text: str) -> bool:
    """Encoding is several times as fast as a search for `NOT_TEXT`."""
    with suppress(UnicodeEncodeError):
        return bool(text.encode())
    return False


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    with open_bytes(path) as file:
        yield io.TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape")


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """A file's content, unpacked as it is read if the name ends in .gz or .zst."""
    suffix = path.suffix.lower()
    try:
        with path.open("rb") as stored:
            file: Any = stored
            if suffix == ".gz":
                file = gzip.GzipFile(fileobj=stored)
            elif suffix == ".zst":
                import pyarrow as pa

                file = io.BufferedReader(pa.CompressedInputStream(stored, "zstd"))
            with file:
                yield file
    except (OSError, EOFError, zlib.error) as error:
        if cause := getattr(error, "strerror", None):
            raise SourceError(f"{path}: {cause}. Check the path.") from error
        if "too much memory" in str(error):
            raise SourceError(
                f"{path}: it was compressed with a window of over 128 MiB, as by `zstd --long=31`. "
                "Unpack it with `zstd -d --long=31`."
            ) from error
        raise SourceError(
            f"{path}: not a whole {COMPRESSIONS.get(suffix, 'data')} file ({error}). "
            "Copy or compress it again."
        ) from error
