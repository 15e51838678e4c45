"""The prompt format that a checkpoint was trained in, kept in its folder."""

import json
from pathlib import Path

from ..errors import ModelError
from ..vocabulary.location import Location
from ..vocabulary.pretrained import PROMPT_FORMATS, ModelSpec, open_pretrained

FORMAT_VERSION = 1
# A name that ends in config.json is part of a model's fingerprint.
RECORD_FILE = "promptmix_config.json"


def record_format(model: ModelSpec, folder: Path) -> None:
    """Records the format actually used, even if it was detected from the model."""
    chosen = model.prompt_format or open_pretrained(model.name).prompt_format(None)
    record = {"format": FORMAT_VERSION, "prompt_format": chosen, "system": model.system}
    (folder / RECORD_FILE).write_text(json.dumps(record, indent=1), encoding="utf-8")


def read_format(location: Location) -> ModelSpec | None:
    """None for a model without a record. The name is that of `location`."""
    if not (path := location.optional_file(RECORD_FILE)):
        return None
    damaged = ModelError(
        f"{path}, which records the prompt format, is damaged. "
        "Copy it again from the checkpoint that training wrote."
    )
    try:
        record = json.loads(path.read_bytes())
        if record["format"] != FORMAT_VERSION:
            raise ModelError(
                f"{path} has format {record['format']}, and this promptmix reads "
                f"{FORMAT_VERSION}. Use the release that wrote it."
            )
        chosen, system = record["prompt_format"], record["system"]
    except (ValueError, KeyError, TypeError) as error:
        raise damaged from error
    if chosen not in PROMPT_FORMATS or not isinstance(system, str | None):
        raise damaged
    return ModelSpec(location.name, chosen, system)
