"""The tables under `[mixtures]`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal

from ..prompts.prompt import PLAIN_SHOTS, PLAIN_TEXT, parse_shot_format
from ..system.toml_file import Section, types_of
from .files import ExperimentFiles, only_keys_of
from .schema import MixtureDefaults, MixtureSettings, PhaseSettings
from .specs import RateRule, TaskSpec

# What a mixture of mixtures, and each of its phases, may set. The rest belongs in its parts.
_KEYS_OF_A_WHOLE = {"mixtures", "shares", "unit", "budget", "max_epochs", "phases", "until"}
_AMOUNT = re.compile(r"(\d{1,18}(?:\.\d+)?) ?([kmb]?)", re.IGNORECASE)
_FACTORS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}


@dataclass(frozen=True, kw_only=True)
class MixtureRule(MixtureSettings):
    name: str
    section: Section
    without: set[str]
    budget: int = 0
    # With neither a unit nor phases, unimax's budget only sets the rates.
    is_endless_unimax: bool = False

    @classmethod
    def read(cls, name: str, section: Section, files: ExperimentFiles) -> "MixtureRule":
        own = section.checked(types_of(MixtureSettings))
        if "budget" in own:
            own["budget"] = _read_budget(section, own["budget"])
        values = only_keys_of(MixtureDefaults, vars(files.settings)) | own
        rule = cls(name=name, section=section, without=files.without, **values)
        rule._check_keys(set(own))
        if "mixtures" in own:
            if not rule.mixtures:
                problem = f"{name!r} has no mixtures. Write {{ a = 3, b = 1 }}."
                raise section.error("mixtures", problem)
            return rule
        if not rule.groups:
            raise section.error("groups", f'mixture {name!r} has no groups. Add groups = ["..."].')
        if rule.rate != "unimax":
            return rule
        if not rule.budget:
            problem = "unimax needs a budget. Add the examples that you will train on."
            raise section.error("rate", problem)
        is_endless = own.keys().isdisjoint({"unit", "phases"})
        # Within a budget and its `max_epochs`, equal rates are UniMax.
        rate = "unimax" if is_endless else "equal"
        return replace(
            rule, rate=rate, max_epochs=rule.max_epochs or 1.0, is_endless_unimax=is_endless
        )

    def read_phases(self) -> Iterator[tuple[float, "MixtureRule"]]:
        """Where each phase ends, and this rule with the keys that the phase sets."""
        begin = 0.0
        for number, section in enumerate(self.section.listed("phases"), 1):
            own = section.checked(types_of(PhaseSettings))
            end = own.pop("until", 1.0)
            if end <= begin or (end == 1) != (number == len(self.phases)):
                raise section.error(
                    next(iter(section.values), ""),
                    f"phase {number} would last from {begin:g} until {end:g} of the budget. Give "
                    "each phase a larger until than the one before, and the last phase none.",
                )
            phase, begin = replace(self, section=section, **own), end
            phase._check_keys(set(own))
            yield end, phase

    def _check_keys(self, keys: set[str]) -> None:
        """Refuses one that would have no effect."""
        if self.mixtures and (key := min(keys - _KEYS_OF_A_WHOLE, default=None)):
            problem = f"{self.name!r} is made of mixtures. Set {key} in those instead."
            raise self.section.error(key, problem)
        for key, needed, is_there in (
            ("prompt_seed", "prompts_per_dataset", self.prompts_per_dataset),
            ("temperature", 'rate = "temperature"', self.rate == "temperature"),
            ("max_epochs", "a budget", self.budget),
            ("shot_format", "shots", self.shots),
            ("phases", "a budget", self.budget),
        ):
            if key in keys and not is_there:
                problem = f"{key} has no effect without {needed}. Set that, or remove it."
                raise self.section.error(key, problem)

    def with_shots(self, task: TaskSpec) -> TaskSpec:
        counts = sorted([self.shots] if isinstance(self.shots, int) else self.shots)
        if not any(counts) or task.prompt.shape == PLAIN_TEXT:
            return task
        prompt = replace(
            task.prompt,
            shots=counts[-1],
            shot_counts=tuple(counts) if counts[0] < counts[-1] else (),
            shot_format=parse_shot_format(self.shot_format) or PLAIN_SHOTS,
        )
        return replace(task, prompt=prompt)

    @property
    def score_eval(self) -> bool:
        return self.form == "score_eval"

    @property
    def rate_rule(self) -> RateRule:
        """Without the shares, which need the mixture's datasets."""
        return RateRule(
            kind="mixtures" if self.mixtures else self.rate,
            cap=self.cap,
            temperature=self.temperature,
            budget=self.budget if self.is_endless_unimax else 0,
            max_epochs=self.max_epochs or 1.0,
            weights=tuple(self.weights.items()),
            counts_all_rows=self.count_rows == "all",
        )


def read_rules(files: ExperimentFiles) -> list[MixtureRule]:
    tables = files.section.section("mixtures").sections()
    return [MixtureRule.read(name, table, files) for name, table in tables.items()]


def _read_budget(section: Section, value: float | str) -> int:
    written = _AMOUNT.fullmatch(value if isinstance(value, str) else f"{value:f}")
    amount = Decimal(written[1]) * _FACTORS[written[2].lower()] if written else 0
    if not 1 <= amount < 10**15 or amount % 1:
        problem = f'budget must be a whole number, or text such as "1.5B", not {value!r}.'
        raise section.error("budget", problem)
    return int(amount)
