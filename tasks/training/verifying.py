"""Verifies that a checkpoint's files are as they were written, without importing PyTorch."""

import functools
import json
import zipfile
from pathlib import Path

from ..checksums import FOLDER_CHECKSUMS, Verdict, verify_file, verify_sealed
from ..models.recorded_checksums import WEIGHTS_SUFFIX, read_checksums
from ..outputs.checking import Check, size_of
from .state import OPTIMIZER_FILE, SHARDS_FOLDER, STATE_FILE

# The limit of the safetensors format.
_LONGEST_HEADER = 10**8


def model_checks(folder: Path) -> list[Check]:
    """The checks for a checkpoint, or for the model at the top of a run's folder."""
    name, listing = folder.name, verify_sealed(folder.name, folder / FOLDER_CHECKSUMS)
    if listing.state == "damaged":
        return [Check.known(listing)]
    if recorded := read_checksums(folder):
        return [
            Check(
                size_of(folder / file), functools.partial(verify_file, name, folder / file, value)
            )
            for file, value in recorded.items()
        ]
    files = sorted(
        filter(Path.is_file, [*folder.glob("[!.]*"), *folder.glob(f"{SHARDS_FOLDER}/*")])
    )
    return [Check(size_of(path), functools.partial(_verify_unlisted, name, path)) for path in files]


def checkpoint_checks(checkpoint: Path) -> list[Check]:
    if (checkpoint / STATE_FILE).exists() or read_checksums(checkpoint):
        return model_checks(checkpoint)
    missing = Verdict(checkpoint.name, str(checkpoint / STATE_FILE), "missing")
    return [Check.known(missing), *model_checks(checkpoint)]


def _verify_unlisted(name: str, path: Path) -> Verdict:
    """Verifies a file that has no recorded checksum, as far as its own format allows."""
    try:
        if path.name == OPTIMIZER_FILE:
            # PyTorch writes a CRC for each member, and does not look at it when it loads.
            with zipfile.ZipFile(path) as archive:
                if archive.testzip():
                    return Verdict(name, str(path), "damaged", "its checksum differs")
            return Verdict(name, str(path), "ok")
        if path.name == STATE_FILE:
            json.loads(path.read_bytes())
        if path.suffix == WEIGHTS_SUFFIX and _stated_size(path) != path.stat().st_size:
            return Verdict(name, str(path), "damaged", "its size is not the one in its header")
    except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile):
        return Verdict(name, str(path), "damaged", "it cannot be read")
    return verify_file(name, path, None)


def _stated_size(weights: Path) -> int:
    """A safetensors file is the length of its header, that header in JSON, and the tensors."""
    with weights.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(min(length, _LONGEST_HEADER)))
    ends = (entry["data_offsets"][1] for key, entry in header.items() if key != "__metadata__")
    return 8 + length + int(max(ends, default=0))
