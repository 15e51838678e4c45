"""Checks that a cache's files are intact. It needs no datasets and no TensorFlow."""

import fnmatch
import functools
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import xxhash

from ...checksums import State, Verdict, verify_sealed
from ..checking import Check, left_overs
from .destination import Destination, LocalFiles
from .record import (
    CACHE_FILES,
    COMPLETED,
    RECORD,
    TASK_LIST,
    TFRECORDS,
    CacheRecord,
    description_names,
)
from .tfrecords import masked_crc

_CHUNK_BYTES = 2**22
# A record is its length, the CRC of that, its bytes, and the CRC of those.
_HEADER, _FOOTER = struct.Struct("<QI"), struct.Struct("<I")


def is_task_cache(folder: Path) -> bool:
    marks = (COMPLETED, TFRECORDS, "info.*.json")
    return any(any(folder.glob(mark)) for mark in marks) or (
        (folder / RECORD).is_file()
        and CacheRecord.parse((folder / RECORD).read_bytes()) is not None
    )


def cache_checks(out: Path) -> list[Check]:
    """The checks for every task of a local cache. There are none if `out` is not a cache."""
    listed = {out / entry.name for entry in (out / TASK_LIST).glob("[!.]*")}
    checks = []
    for folder in sorted(listed.union(out.glob("[!.]*/"))):
        if is_task_cache(folder):
            checks += task_checks(folder)
        elif folder in listed:
            detail = (
                f"the whole task; if you removed it, also delete {out / TASK_LIST / folder.name}"
            )
            checks.append(Check.known(Verdict(folder.name, str(folder), "missing", detail)))
    return checks


def task_checks(folder: Path) -> list[Check]:
    name, files = folder.name, LocalFiles()
    sizes = files.sizes(folder)

    def known(file: str, state: State, detail: str) -> Check:
        return Check.known(Verdict(name, str(folder / file), state, detail))

    checks = [] if COMPLETED in sizes else [known(COMPLETED, "missing", "the task is not finished")]
    if not (record := CacheRecord.parse(files.read(folder / RECORD) or b"")):
        if RECORD in sizes:
            checks.append(known(RECORD, "damaged", "or it is from another version"))
        else:
            checks.append(known("", "unverified", f"there is no {RECORD} to list its files"))
        found = sorted(fnmatch.filter(sizes, TFRECORDS))
        return checks + [file_check(name, files, folder / file, sizes) for file in found]

    checks.append(Check.known(verify_sealed(name, folder / RECORD)))
    listed: dict[str, int | None] = {}
    for split_name, split in record.splits.items():
        listed |= {file: entry.size for file, entry in split.files.items() if entry}
        if unfinished := [file for file, entry in split.files.items() if not entry]:
            checks += [known(file, "missing", "it was never finished") for file in unfinished]
        else:
            listed |= dict.fromkeys(description_names(split_name))
    checks += [
        file_check(name, files, folder / file, sizes, size, record.checksums.get(file))
        for file, size in listed.items()
    ]
    strays = {file for glob in CACHE_FILES for file in fnmatch.filter(sizes, glob)} - listed.keys()
    strays -= {file for split in record.splits.values() for file in split.files}
    return checks + left_overs(name, (folder / file for file in strays), f"not in {RECORD}")


def file_check(
    name: str,
    destination: Destination,
    path: Path,
    sizes: Mapping[str, int],
    size: int | None = None,
    checksum: str | None = None,
) -> Check:
    """`sizes` lists the file's folder. Without a `checksum`, the records' own CRCs are used."""
    verdict = functools.partial(Verdict, name, destination.place(path))
    if (found := sizes.get(path.name)) is None:
        return Check.known(verdict("missing"))
    if size not in (None, found):
        return Check.known(verdict("damaged", f"{found:,} bytes in place of {size:,}"))
    if not checksum and not fnmatch.fnmatch(path.name, TFRECORDS):
        return Check.known(verdict("unverified", "written without a checksum"))

    def run() -> Verdict:
        try:
            with destination.open(path) as file:
                valid = _checksum(file) == checksum if checksum else _has_valid_records(file, found)
        except OSError as error:
            return verdict("damaged", error.strerror or str(error))
        return verdict("ok") if valid else verdict("damaged", "its checksum differs")

    return Check(found, run)


def _checksum(file: BinaryIO) -> str:
    digest = xxhash.xxh3_64()
    while chunk := file.read(_CHUNK_BYTES):
        digest.update(chunk)
    return digest.hexdigest()


def _has_valid_records(file: BinaryIO, left: int) -> bool:
    while left >= _HEADER.size:
        length, crc = _HEADER.unpack(header := file.read(_HEADER.size))
        left -= _HEADER.size + length + _FOOTER.size
        if left < 0 or crc != masked_crc(header[:8]):
            return False
        if (masked_crc(file.read(length)),) != _FOOTER.unpack(file.read(_FOOTER.size)):
            return False
    return left == 0
