"""Optional dependencies."""

from importlib.util import find_spec

from .errors import PromptmixError


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Refuses in one line unless the top-level `modules` are installed. Imports none of them."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise PromptmixError(
            f"{purpose} needs {', '.join(missing)}. "
            f"Run this in your clone of promptmix: pip install '.[{extra}]'"
        )
