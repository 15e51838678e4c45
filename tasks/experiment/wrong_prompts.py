"""The prompts in `data/wrong_prompts.toml`, whose targets are known to be wrong."""

import hashlib

from .. import settings
from ..prompts.template import Template


def why_wrong(template: Template) -> str | None:
    """The reason to leave it out, if it is listed."""
    text = f"{template.jinja}\n{template.answer_choices}".encode(errors="surrogatepass")
    reason = settings.packaged_table("wrong_prompts.toml").get(
        hashlib.sha256(text).hexdigest()[:16]
    )
    return reason and f"known to be wrong: {reason}"
