import sys
from pathlib import Path
from typing import Annotated

import typer

from ..errors import PromptmixError
from ..progress import progress
from ..segmenter import Segmenter
from .options import JsonOption
from .output import print_json, say_verbatim


def segment(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="Text in UTF-8, or - for standard input.")
    ],
    model: Annotated[
        Path | None,
        typer.Option(metavar="FILE.onnx", help="The segmenter's model. [default: the English one]"),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Split text into sentences, one on each line."""
    segmenter = Segmenter(model)
    text = _read(file)
    sentences, done = [], 0
    with progress("Segmenting", len(text)) as advance:
        for sentence in segmenter.scan(text):
            sentences.append(sentence.text)
            advance(sentence.end - done)
            done = sentence.end
    if as_json:
        print_json(sentences)
    elif sentences:
        say_verbatim("\n".join(" ".join(sentence.split()) for sentence in sentences))


def _read(file: str) -> str:
    content = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        place = "standard input" if file == "-" else file
        raise PromptmixError(f"{place}:{line}: this is not UTF-8. Save it as UTF-8.") from None
