"""The keys of an experiment's TOML file or dict, with their types and defaults."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from msgspec import Meta

from ..prompts.prompt import parse_shot_format
from ..prompts.shapes import SHAPES
from ..system.toml_file import TABLE, Count, Positive, Texts
from ..vocabulary.spec import PromptFormat
from .specs import RATE_WEIGHTS, RateRule, Unit

_Amount = Annotated[float, Meta(gt=0, lt=1e18), "a number above 0"]
_Weight = Annotated[float, Meta(ge=0, lt=1e18), "a number above 0, or 0"]
_Names = Annotated[Texts, Meta(min_length=1), "one or more names or globs, or absent to keep all"]
_RATES = tuple(RATE_WEIGHTS)
_GLOB_RATES = tuple(kind for kind in _RATES if kind != "unimax")
_SHAPES = tuple(SHAPES)
_Rate = Literal[_RATES]  # type: ignore[valid-type]
_GlobRate = Literal[_GLOB_RATES]  # type: ignore[valid-type]
_Shape = Literal[_SHAPES]  # type: ignore[valid-type]
# A field that is cut ends in three dots.
_FieldLimit = Annotated[
    Count, lambda limit: limit not in (1, 2), "a whole number from 3, or 0 for no limit"
]


@dataclass(frozen=True)
class DatasetDefaults:
    """What a dataset's table takes from the top of the file."""

    field_limit: _FieldLimit = 0
    missing: Literal["drop", "print"] = "drop"
    integer_labels: Literal["auto", "positions"] = "auto"
    cut: Literal["fields", "end"] = "fields"
    gate: bool = True
    evaluation_copies: Literal["drop", "keep"] = "drop"
    holdout: Count = 0
    extract: str = "auto"


@dataclass(frozen=True)
class MixtureDefaults:
    """What a mixture's table takes from the top of the file."""

    rate: _Rate = "by_dataset"
    count_rows: Literal["kept", "all"] = "kept"
    wrong_prompts: Literal["exclude", "keep"] = "exclude"
    shot_format: Annotated[
        str, parse_shot_format, "plain text around {{ input }} and then {{ target }}"
    ] = ""


@dataclass(frozen=True)
class Defaults(DatasetDefaults, MixtureDefaults):
    """What `[local]` may hold."""

    glob_rate: _GlobRate = "by_dataset"


@dataclass(frozen=True)
class InheritedSettings(Defaults):
    """What a file takes from the one that it extends, unless it sets its own."""

    seed: Count = 0
    fit: Literal["none", "sentences"] = "none"
    inputs_length: Positive = 0
    model: str = ""
    prompt_format: PromptFormat | None = None
    system: str = ""
    chat_template: str = ""
    chat_template_kwargs: TABLE = field(default_factory=dict)
    input_eos: bool | None = None
    leave_out: str = ""


@dataclass(frozen=True)
class FileSettings(InheritedSettings):
    extends: str = ""
    vocabulary: str | None = None
    vocabulary_shift: Count | None = None
    vocabulary_extra_ids: Count | None = None
    templates: Texts = ("templates", "promptsource-0.1.0")
    exclude: Texts = ()
    # Datasets that no mixture takes, not even an inherited one.
    without: Texts = ()
    # By the code of a finding, globs of tasks or datasets.
    accept: dict[str, Texts] = field(default_factory=dict)
    local: TABLE = field(default_factory=dict)
    mixtures: TABLE = field(default_factory=dict)
    datasets: TABLE = field(default_factory=dict)


@dataclass(frozen=True)
class RateSettings:
    """What a mixture's table and each of its phases may hold, beside `rate`."""

    # By dataset, glob of datasets or category.
    shares: dict[str, _Weight] = field(default_factory=dict)
    cap: Positive = RateRule.cap
    temperature: Annotated[float, Meta(ge=0.1, lt=1e18), "0.1 or more"] = RateRule.temperature
    weights: dict[str, _Weight] = field(default_factory=dict)


@dataclass(frozen=True)
class PhaseSettings(RateSettings):
    rate: _GlobRate = "by_dataset"
    until: Annotated[float, Meta(gt=0, le=1), "a fraction of the budget, such as 0.9"] = 1.0


@dataclass(frozen=True)
class MixtureSettings(MixtureDefaults, RateSettings):
    groups: Texts = ()
    # Globs that a dataset, and a task, must match.
    datasets: _Names = ()
    include: _Names = ()
    exclude: Texts = ()
    categories: _Names = ()
    exclude_categories: Texts = ()
    use_shared_exclude: bool = True
    prompts: Literal["all", "original", "first_original"] = "all"
    # A template's metadata must list one of these.
    languages: Texts = ()
    # How many prompts to draw from those that the other keys leave.
    prompts_per_dataset: Positive = 0
    prompt_seed: Count = 0
    form: Literal["text", "score_eval"] = "text"
    # With several, each row draws one.
    shots: Annotated[Count | tuple[Count, ...], "a whole number, 0 or more, or a list of them"] = 0
    # Without it, this is guessed from the form, and from the mixture's and the groups' names.
    use: Literal["train", "eval"] | None = None
    unit: Unit = "examples"
    budget: Annotated[int | float | str, 'a number, or text such as "200M"'] = 0
    max_epochs: _Amount | None = None
    phases: Annotated[tuple[TABLE, ...], "a list of tables, such as [{ until = 0.9 }, {}]"] = ()
    # For a mixture of mixtures, their names and weights.
    mixtures: dict[str, _Amount] = field(default_factory=dict)


@dataclass(frozen=True)
class SheetColumns:
    """With any of these, a dataset's table stands for a row of the sheet."""

    subset: str = ""
    category: str = ""
    license: str = ""
    groups: Texts = ("train",)
    train_size: Count | None = None
    # A cell's text, or rows in memory.
    source: Any = ""


@dataclass(frozen=True)
class DatasetSettings(DatasetDefaults):
    """A dataset's table also has the keys of `SheetColumns`, and those of its source."""

    shape: _Shape = ""
    # For the shape "text", in characters.
    piece_length: Annotated[int, Meta(ge=16), "a whole number, 16 or more"] = 1000
    system: str = ""
    chat_template_kwargs: TABLE = field(default_factory=dict)
    keep_columns: Texts = ()
    templates: Annotated[tuple[TABLE, ...], "a list of tables, each with a name and jinja"] = ()
    templates_of: str = ""
    where: str = ""
    several_targets: bool = False
    unlabelled: dict[str, Annotated[int | bool | str, "a whole number or text"]] | None = None
    # Jinja, or a table of it by glob of template names, in which the first match applies.
    references: Annotated[str | dict[str, str], "Jinja in quotes, or a table of that"] = ""
    group: str = ""
    metrics: Texts = ()
    # The name of each part to its splits, and the source's names for them.
    parts: dict[str, dict[str, str]] = field(default_factory=dict)
