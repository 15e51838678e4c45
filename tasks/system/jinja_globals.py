"""Guarded versions of Jinja's `dict` and `namespace`, for every sandbox that runs a template.

Jinja's own are classes, and its namespace answers any attribute that a template stores in it. One
named like `__html__` or `__class__` would then steer code outside the sandbox.
"""

from typing import Any

from jinja2.exceptions import SecurityError
from jinja2.utils import Namespace


class _DictMaker:
    """Makes dicts without giving a template the class and its unbound, mutating methods."""

    fromkeys = staticmethod(dict.fromkeys)

    def __call__(self, /, *pairs: Any, **items: Any) -> dict[Any, Any]:
        return dict(*pairs, **items)


class _PublicNamespace(Namespace):
    def __init__(self, /, *pairs: Any, **items: Any) -> None:
        super().__init__()
        for name, value in dict(*pairs, **items).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if isinstance(name, str) and name.startswith("_"):
            raise SecurityError(f"a namespace cannot hold {name!r}, which starts with _")
        super().__setitem__(name, value)


GUARDED_GLOBALS = {"dict": _DictMaker(), "namespace": _PublicNamespace}
