"""The TOML file beside a sheet: defaults, mixture rules and settings by dataset."""

from dataclasses import dataclass, field
from pathlib import Path

from ..prompts.prompt import DEFAULT_FIELD_LIMIT
from .rates import RATE_KINDS
from .specs import DEFAULT_CAP, RateRule
from .toml_file import Section

_KEYS = ("vocabulary", "templates", "exclude", "seed", "field_limit", "mixtures", "datasets")
_MIXTURE_KEYS = ("groups", "prompts", "form", "rate", "cap", "exclude", "use_shared_exclude")
_SHORTEST_FIELD_LIMIT = len("...")


@dataclass(frozen=True)
class MixtureRule:
    name: str
    groups: tuple[str, ...]
    prompts: str = "all"
    score_eval: bool = False
    rate: RateRule = field(default_factory=RateRule)
    exclude: tuple[str, ...] = ()
    use_shared_exclude: bool = True
    section: Section | None = None


@dataclass(frozen=True)
class Config:
    section: Section
    vocabulary: str
    templates: tuple[str, ...]
    exclude: tuple[str, ...]
    seed: int
    field_limit: int
    mixtures: tuple[MixtureRule, ...]
    datasets: dict[str, Section]


def read_config(path: Path) -> Config:
    """The settings in `path`, or the defaults if there is no such file."""
    top = Section.read(path) if path.exists() else Section(path, "", {})
    top.allow_only(_KEYS)
    field_limit = top.integer("field_limit", DEFAULT_FIELD_LIMIT, minimum=0)
    if 0 < field_limit < _SHORTEST_FIELD_LIMIT:
        raise top.error("field_limit", "field_limit is too short. Raise it, or use 0 for no limit.")
    return Config(
        section=top,
        vocabulary=top.string("vocabulary", "t5"),
        templates=top.strings("templates", ("templates", "promptsource-0.1.0")),
        exclude=top.strings("exclude"),
        seed=top.integer("seed", 0, minimum=0),
        field_limit=field_limit,
        mixtures=tuple(_read_rule(*entry) for entry in top.section("mixtures").sections()),
        datasets=dict(top.section("datasets").sections()),
    )


def _read_rule(name: str, section: Section) -> MixtureRule:
    section.allow_only(_MIXTURE_KEYS)
    if not (groups := section.strings("groups")):
        raise section.error("groups", f'mixture {name!r} has no groups. Add groups = ["..."].')
    return MixtureRule(
        name=name,
        groups=groups,
        prompts=section.option("prompts", ("all", "original", "first_original")),
        score_eval=section.option("form", ("text", "score_eval")) == "score_eval",
        rate=RateRule(
            section.option("rate", RATE_KINDS), section.integer("cap", DEFAULT_CAP, minimum=1)
        ),
        exclude=section.strings("exclude"),
        use_shared_exclude=section.flag("use_shared_exclude", True),
        section=section,
    )
