"""The three layouts of a manifest file, each as records in Jasper's layout."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import SourceError
from ..text_files import read_lines

_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*[]{"])')
_SPACE = re.compile(r"\s*")
_KEYS = {
    *("files", "transcript", "original_duration", "text_filepath", "offset"),
    *("audio_filepath", "duration", "text"),
}


@dataclass(frozen=True)
class Record:
    place: str
    values: dict[str, Any]

    def error(self, cause_and_fix: str) -> SourceError:
        return SourceError(f"{self.place}: {cause_and_fix}")


def read_records(path: Path) -> Iterator[Record]:
    """Detects the layout from the content, since NeMo's JSON Lines are usually named `.json`."""
    text = read_text(path)
    is_json = _JSON_START.match(text) or ".json" in path.name.lower()
    for place, item in _json_items(path, text) if is_json else _listed_files(path, text):
        if isinstance(item, str):
            item = {"audio_filepath": item}
        elif isinstance(item, dict):
            # Known keys may be in any case. `Text` is kept too, for templates that use that
            # spelling.
            item = {key.lower(): item[key] for key in item if key.lower() in _KEYS} | item
        if not isinstance(item, dict) or not {"files", "audio_filepath"} & item.keys():
            raise SourceError(
                f"{place}: the entry names no audio. Give it `files`, as in a Jasper manifest, "
                "or `audio_filepath`, as in NeMo's."
            )
        yield Record(place, _from_nemo(item) if "audio_filepath" in item else item)


def read_text(path: Path) -> str:
    return "".join(read_lines(path))


def _from_nemo(item: dict[str, Any]) -> dict[str, Any]:
    values = dict(item)
    variant = {"fname": values.pop("audio_filepath"), "duration": values.pop("duration", None)}
    if "text" in values:
        values.setdefault("transcript", values.pop("text"))
    return values | {"files": [variant]}


def _listed_files(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(text.split("\n"), 1):
        if name := line.strip():
            yield f"{path}:{number}", name


def _json_items(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """The members of each list in the file, and the values outside any."""
    decoder, line, start, end = json.JSONDecoder(), 1, 0, 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        line += text.count("\n", start, space.end())
        start = space.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            line, cause = getattr(error, "lineno", line), getattr(error, "msg", "too deep or long")
            raise SourceError(
                f"{path}:{line}: this is not valid JSON ({cause}). "
                "Write a list of entries, or one entry on each line."
            ) from error
        if isinstance(value, list):
            yield from ((f"{path}: entry {number}", item) for number, item in enumerate(value, 1))
        else:
            yield f"{path}:{line}", value
