"""Optional dependencies."""

import shlex
from importlib.util import find_spec

from .errors import PromptmixError


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Raises, with the pip command, unless the top-level `modules` are installed. Imports none."""
    if missing := [module for module in modules if find_spec(module) is None]:
        # Someone who installed a wheel or a git URL has no clone.
        needed = shlex.join(_requirements(extra) or missing)
        raise PromptmixError(
            f"{purpose} needs {', '.join(missing)}. Run `pip install {needed}`, "
            f"or in a clone of promptmix: pip install '.[{extra}]'"
        )


def _requirements(extra: str) -> list[str]:
    from importlib.metadata import requires

    lines = (line.partition("; ") for line in requires("promptmix") or ())
    return [needed for needed, _, marker in lines if marker == f'extra == "{extra}"']
