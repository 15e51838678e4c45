import sys
from pathlib import Path

from ..segmenter import Segmenter
from ..system.errors import PromptmixError
from ..system.progress import progress
from ..system.text_files import not_utf8
from .flags import Flag, with_flags
from .output import print_json, say_verbatim


@with_flags(file=Flag("FILE"))
def segment(file: str, model: Path | None = None, as_json: bool = False) -> None:
    """Split text into sentences, one on each line.

    Args:
        file: Text in UTF-8, or - for standard input.
        model: The segmenter's model. [default: the English one]
    """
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
        place = "standard input" if file == "-" else file
        raise PromptmixError(not_utf8(place, error)) from None
