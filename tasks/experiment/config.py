"""The TOML file beside a sheet: defaults, mixture rules and settings by dataset."""

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from ..toml_file import Section
from ..vocabulary.pretrained import PROMPT_FORMATS, ModelSpec, PromptFormat
from .rates import RATE_KINDS
from .specs import Acceptance, RateRule

# Settings that a dataset's or a mixture's table takes from the top of the file, or from `[local]`.
DEFAULTS: Mapping[str, Any] = {
    "field_limit": 0,
    "missing": "drop",
    "integer_labels": "auto",
    "cut": "fields",
    "gate": True,
    "rate": "by_dataset",
    "glob_rate": "by_dataset",
    "count_rows": "kept",
    "wrong_prompts": "exclude",
}
DATASET_DEFAULTS = ("field_limit", "missing", "integer_labels", "cut", "gate")
MIXTURE_DEFAULTS = ("rate", "count_rows", "wrong_prompts")
_OPTIONS = {
    "missing": ("drop", "print"),
    "integer_labels": ("auto", "positions"),
    "cut": ("fields", "end"),
    "rate": RATE_KINDS,
    "glob_rate": tuple(kind for kind in RATE_KINDS if kind != "unimax"),
    "count_rows": ("kept", "all"),
    "wrong_prompts": ("exclude", "keep"),
}
_KEYS = (
    *("extends", "vocabulary", "templates", "exclude", "seed", "input_eos", "local", *DEFAULTS),
    *("fit", "inputs_length", "leave_out", "accept", "mixtures", "datasets"),
    *("vocabulary_shift", "model", "prompt_format", "system"),
)
_RATE_OF_KEY = {"temperature": "temperature", "budget": "unimax", "max_epochs": "unimax"}
_MIXTURE_KEYS = (
    *("groups", "prompts", "form", "shots", "exclude", "exclude_categories", "use_shared_exclude"),
    *("use", "cap", "weights", "mixtures", "languages", *_RATE_OF_KEY, *MIXTURE_DEFAULTS),
    *("datasets", "include", "prompts_per_dataset", "prompt_seed"),
)
_LOWEST_TEMPERATURE = 0.1
_SHORTEST_FIELD_LIMIT = len("...")


@dataclass(frozen=True)
class MixtureRule:
    name: str
    groups: tuple[str, ...]
    prompts: str = "all"
    score_eval: bool = False
    rate: RateRule = field(default_factory=RateRule)
    exclude: tuple[str, ...] = ()
    exclude_categories: tuple[str, ...] = ()
    use_shared_exclude: bool = True
    keeps_wrong_prompts: bool = False
    shots: int = 0
    # Unless this is empty, a template's metadata must list one of these languages.
    languages: tuple[str, ...] = ()
    # Globs that a dataset, and a task, must match. Empty keeps all.
    datasets: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    # How many prompts to draw from those that the other keys leave; 0 keeps all.
    prompts_per_dataset: int = 0
    prompt_seed: int = 0
    # "train" or "eval". With None, it is guessed from the form and the mixture's and groups' names.
    use: str | None = None
    # For a mixture of mixtures, their names and weights.
    parts: tuple[tuple[str, float], ...] = ()
    section: Section | None = None


@dataclass(frozen=True)
class Config:
    """`seed`, `shared`, `exclude`, `datasets` and `accepted` include what is inherited."""

    section: Section
    templates: tuple[str, ...]
    exclude: tuple[str, ...]
    seed: int
    # The keys of `DEFAULTS` that are set at the top of the file.
    shared: Mapping[str, Any]
    mixtures: tuple[MixtureRule, ...]
    # By a dataset's name or label; later ones override earlier ones.
    datasets: dict[str, tuple[Section, ...]]
    leave_out: Path | None
    accepted: tuple[Acceptance, ...]
    fit_length: int = 0
    model: ModelSpec = field(default_factory=ModelSpec)
    input_eos: bool | None = None
    # Those that bind only this file's own datasets and mixtures.
    local: Mapping[str, Any] = field(default_factory=dict)
    # What its own mixtures take for a key that they do not set.
    own: Mapping[str, Any] = field(default_factory=dict)


def read_config(
    top: Section, base: Config | None, original: Section | None, defaults: Mapping[str, Any]
) -> Config:
    """`original` is the TOML file of the built-in experiment whose layout the sheet has."""
    top.allow_only(_KEYS)
    base = base or Config(top, (), (), 0, {}, (), {}, None, ())
    fit_length = _read_fit(top, base.fit_length)
    # Turning fitting on turns field_limit off, unless the same file sets it too.
    unlimited = {"field_limit": 0} if fit_length and not base.fit_length else {}
    shared = {**base.shared, **unlimited, **read_defaults(top, DEFAULTS)}
    top.section("local").allow_only(DEFAULTS)
    local = read_defaults(original.section("local"), DEFAULTS) if original else {}
    local |= read_defaults(top.section("local"), DEFAULTS)
    own = {**defaults, **local, **shared}
    leave_out = top.string("leave_out")
    datasets = {
        name: (*base.datasets.get(name, ()), section)
        for name, section in top.section("datasets").sections()
    }
    return Config(
        section=top,
        templates=top.strings("templates", ("templates", "promptsource-0.1.0")),
        exclude=(*base.exclude, *top.strings("exclude")),
        seed=top.integer("seed", base.seed, minimum=0),
        shared=shared,
        local=local,
        own=own,
        input_eos=top.flag("input_eos", False) if "input_eos" in top.values else base.input_eos,
        fit_length=fit_length,
        model=_read_model(top, base.model),
        mixtures=tuple(_read_rule(*entry, own) for entry in top.section("mixtures").sections()),
        datasets=base.datasets | datasets,
        leave_out=top.path.parent / leave_out if leave_out else base.leave_out,
        accepted=(*base.accepted, *_read_acceptances(top.section("accept"))),
    )


def read_defaults(section: Section, keys: Collection[str]) -> dict[str, Any]:
    """The values of those `keys` of `DEFAULTS` that the table sets."""

    def read(key: str) -> Any:
        if key in _OPTIONS:
            return section.option(key, _OPTIONS[key])
        return section.flag(key, True) if key == "gate" else _read_field_limit(section)

    return {key: read(key) for key in keys if key in section.values}


def group_rule(group: str, own: Mapping[str, Any]) -> MixtureRule:
    """The mixture that a group makes in a file without rules."""
    rate = RateRule(own["rate"], counts_all_rows=own["count_rows"] == "all")
    keeps = own["wrong_prompts"] == "keep"
    return MixtureRule(group, (group,), rate=rate, keeps_wrong_prompts=keeps)


def _read_field_limit(section: Section) -> int:
    limit = section.integer("field_limit", 0, minimum=0)
    if 0 < limit < _SHORTEST_FIELD_LIMIT:
        problem = "field_limit is too short. Raise it, or use 0 for no limit."
        raise section.error("field_limit", problem)
    return limit


def _read_model(top: Section, inherited: ModelSpec) -> ModelSpec:
    name, chosen = top.string("model"), inherited.prompt_format
    if name and (folder := top.path.parent / os.path.expanduser(name)).is_dir():  # noqa: PTH111
        name = str(folder)
    if "prompt_format" in top.values:
        chosen = cast(PromptFormat, top.option("prompt_format", PROMPT_FORMATS))
    system = top.string("system", inherited.system or "")
    return ModelSpec(name or inherited.name, chosen, system or None)


def _read_acceptances(section: Section) -> Iterator[Acceptance]:
    for code in section.values:
        place = section.place(code)
        yield from (Acceptance(code, glob, place) for glob in section.strings(code))


def _read_fit(top: Section, inherited: int) -> int:
    """The length to fit inputs to, or 0."""
    modes = ("sentences", "none") if inherited else ("none", "sentences")
    if top.option("fit", modes) == "none":
        if "inputs_length" in top.values:
            raise top.error(
                "inputs_length", 'inputs_length has no effect without fit = "sentences".'
            )
        return 0
    if not inherited and "inputs_length" not in top.values:
        raise top.error("fit", "fitting needs a length. Add inputs_length, in tokens.")
    return top.integer("inputs_length", inherited, minimum=1)


def _read_rule(name: str, section: Section, own: Mapping[str, Any]) -> MixtureRule:
    if "mixtures" in section.values:
        return _read_mixture_of_mixtures(name, section)
    section.allow_only(_MIXTURE_KEYS)
    if not (groups := section.strings("groups")):
        raise section.error("groups", f'mixture {name!r} has no groups. Add groups = ["..."].')
    for key in ("datasets", "include"):
        if section.values.get(key) == []:
            raise section.error(key, f"{key} is empty. Name some, or remove it to keep all.")
    draws = "prompts_per_dataset" in section.values
    if "prompt_seed" in section.values and not draws:
        raise section.error("prompt_seed", "prompt_seed has no effect without prompts_per_dataset.")
    chosen = {**own, **read_defaults(section, MIXTURE_DEFAULTS)}
    return MixtureRule(
        name=name,
        groups=groups,
        prompts=section.option("prompts", ("all", "original", "first_original")),
        score_eval=section.option("form", ("text", "score_eval")) == "score_eval",
        rate=_read_rate(section, chosen),
        keeps_wrong_prompts=chosen["wrong_prompts"] == "keep",
        exclude=section.strings("exclude"),
        exclude_categories=section.strings("exclude_categories"),
        languages=section.strings("languages"),
        datasets=section.strings("datasets"),
        include=section.strings("include"),
        prompts_per_dataset=section.integer("prompts_per_dataset", 1, minimum=1) if draws else 0,
        prompt_seed=section.integer("prompt_seed", 0, minimum=0),
        shots=section.integer("shots", 0, minimum=0),
        use=section.option("use", ("train", "eval")) if "use" in section.values else None,
        use_shared_exclude=section.flag("use_shared_exclude", True),
        section=section,
    )


def _read_mixture_of_mixtures(name: str, section: Section) -> MixtureRule:
    for key in sorted(section.values.keys() - {"mixtures"}):
        raise section.error(key, f"{name!r} is made of mixtures. Set {key} in those instead.")
    weights = section.section("mixtures")
    if not weights.values:
        raise section.error("mixtures", f"{name!r} has no mixtures. Write {{ a = 3, b = 1 }}.")
    parts = tuple((part, weights.number(part, 1)) for part in weights.values)
    return MixtureRule(name, (), rate=RateRule("mixtures"), parts=parts, section=section)


def _read_rate(section: Section, chosen: Mapping[str, Any]) -> RateRule:
    kind, defaults = chosen["rate"], RateRule()
    for key, owner in _RATE_OF_KEY.items():
        if key in section.values and kind != owner:
            raise section.error(
                key, f'{key} has no effect here. Set rate = "{owner}" or remove it.'
            )
    if kind == "unimax" and "budget" not in section.values:
        raise section.error(
            "rate", "unimax needs a budget. Add the examples that you will train on."
        )
    temperature = section.number("temperature", defaults.temperature)
    if temperature < _LOWEST_TEMPERATURE:
        raise section.error("temperature", f"make temperature {_LOWEST_TEMPERATURE} or more.")
    weights = section.section("weights")
    return RateRule(
        kind=kind,
        counts_all_rows=chosen["count_rows"] == "all",
        cap=section.integer("cap", defaults.cap, minimum=1),
        temperature=temperature,
        budget=section.integer("budget", 1, minimum=1) if kind == "unimax" else 0,
        max_epochs=section.number("max_epochs", defaults.max_epochs),
        weights=tuple((glob, weights.number(glob, 0, may_be_zero=True)) for glob in weights.values),
    )
