"""The option by which `export` and `stream` choose the columns of their files."""

from typing import Annotated, Literal

import typer

SchemaOption = Annotated[
    Literal["p3", "messages", "prompt-completion", "tokens"] | None,
    typer.Option(
        help="The columns. p3 has text and token ids, as the P3 dataset does. messages (chat "
        "turns) and prompt-completion are text, and need no model. tokens has a decoder-only "
        "model's ids and labels. "
        "[default: tokens for a decoder-only model, or else p3]"
    ),
]
