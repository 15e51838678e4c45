from pathlib import Path
from typing import Annotated

import msgspec
import typer

from .. import stream as open_stream
from ..api.command import open_experiment
from ..experiment.selection import select_mixture
from ..mixing.stream_file import card_path, write_examples
from ..outputs.folder import data_files
from ..outputs.schemas import SchemaName, with_schema
from ..outputs.stream_file import is_stream_file
from ..system.errors import counted
from ..system.option_types import Positive
from ..system.overwriting import OverwriteGuard
from ..vocabulary.spec import PromptFormat
from .flags import with_flags
from .output import print_json, say_verbatim, warn


@with_flags()
def stream(
    name: str,
    out: Path,
    examples: Positive | None = None,
    split: str = "train",
    seed: int = 0,
    start: Annotated[int, msgspec.Meta(ge=0, le=10**18)] = 0,
    epochs: Annotated[int, msgspec.Meta(ge=1, le=10**6)] | None = None,
    text_only: bool = False,
    schema: SchemaName | None = None,
    model: str | None = None,
    prompt_format: PromptFormat | None = None,
    length: Positive | None = None,
    experiment: str | None = None,
    as_json: bool = False,
) -> None:
    """Write a mixture's examples to one file, in the order that training sees them.

    Args:
        name: A mixture, a task or a glob.
        out: The .parquet or .jsonl file to write.
        examples: How many examples to write. [default: all, if the stream ends]
        split: The split to read.
        seed: Seeds the examples' order.
        start: Skip this many examples.
        epochs: Give every example this many times, then stop. [default: an endless stream]
        text_only: Leave out token ids.
        schema: The columns, as in `export`. [default: tokens for a decoder-only model, or else p3]
        model: Use this model's tokens: a name on the Hugging Face Hub, or a folder. [default: the
            experiment's model, or else its vocabulary]
        prompt_format: How text becomes the model's tokens. [default: what suits the model]
        length: For the schema tokens, fit each example in this many tokens, as training does. One
            that cannot fit is left out. [default: no limit]
    """
    if out.suffix.lower() not in (".parquet", ".jsonl"):
        raise typer.BadParameter("end the name in .parquet or .jsonl.", param_hint="--out")
    if text_only and schema == "tokens":
        raise typer.BadParameter("the schema tokens has only ids.", param_hint="--text-only")

    schema = schema or ("p3" if text_only else None)
    loaded, chosen, warnings = with_schema(
        open_experiment(experiment),
        model,
        prompt_format,
        schema,
        lambda loaded: select_mixture(loaded, name).tasks,
        length,
    )
    OverwriteGuard(data_files(loaded.datasets)).check(out, is_stream_file)
    text_only = text_only or not chosen.has_tokens
    source = open_stream(
        name, loaded, split, seed, start, epochs=epochs, text_only=text_only, length=length
    )
    if (count := examples or source.length) is None:
        raise typer.BadParameter("give it, as the mixture has no budget.", param_hint="--examples")
    written, more = write_examples(source, count, out, chosen)
    for warning in warnings + more:
        warn(warning)
    if as_json:
        print_json({"file": str(out), "examples": written})
    else:
        say_verbatim(f"Wrote {counted(written, 'example')} to {out}.")
        say_verbatim(f"Its card is {card_path(out)}.")
