from pathlib import Path

from ..api import verify as api
from .flags import Flag, prints
from .output import say, say_verbatim


@prints(api.verify, path=Flag("PATH"))
def verify(verified: api.Verified) -> None:
    """Find damaged and missing files in what promptmix wrote. It changes nothing."""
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
