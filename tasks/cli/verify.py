from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .options import JsonOption
from .output import print_json, say, say_verbatim

if TYPE_CHECKING:
    from ..api.verify import Verified


def verify(
    path: Annotated[
        Path | None,
        typer.Argument(
            metavar="PATH",
            help="An export, a cache, a stream file, a run, a checkpoint or saved results. "
            "[default: PROMPTMIX_HOME]",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Find damaged and missing files in what promptmix wrote. It changes nothing."""
    from ..api.verify import verify

    verified = verify(path)
    if as_json:
        print_json(verified.to_json())
    else:
        _print(verified)
    if verified.remedy:
        raise typer.Exit(1)


def _print(verified: Verified) -> None:
    for state, style in (("damaged", "red"), ("missing", "red"), ("left-over", "yellow")):
        for file in sorted((x for x in verified.files if x.state == state), key=lambda x: x.name):
            path = Path(file.path)
            shown = path.relative_to(verified.path) if verified.path in path.parents else path
            say(f"{file.name}: {state}", style)
            say_verbatim(f"  {shown} ({file.detail})" if file.detail else f"  {shown}")
    say_verbatim(verified.summary(), "bold")
    if verified.counts["unverified"]:
        say("Unverified files have no checksum, so damage in them may go unseen.")
    if verified.counts["left-over"]:
        say("Left-over files are not used. Delete them when nothing is writing there.")
    if verified.remedy:
        say(verified.remedy)
