"""The prompts in `data/wrong_prompts.toml`, whose targets are known to be wrong."""

import functools
import hashlib
import tomllib

from .. import settings
from ..prompts.template import Template


def why_wrong(template: Template) -> str | None:
    """The reason to leave it out, if it is listed."""
    text = f"{template.jinja}\n{template.answer_choices}".encode(errors="surrogatepass")
    reason = _reasons().get(hashlib.sha256(text).hexdigest()[:16])
    return reason and f"known to be wrong: {reason}"


@functools.cache
def _reasons() -> dict[str, str]:
    return tomllib.loads((settings.packaged_data() / "wrong_prompts.toml").read_text("utf-8"))
