"""The tables under `[mixtures]`."""

from dataclasses import dataclass

from ..system.toml_file import Section, types_of
from .files import ExperimentFiles, only_keys_of
from .schema import MixtureDefaults, MixtureSettings
from .specs import RateRule

_RATE_OF_KEY = {"temperature": "temperature", "budget": "unimax", "max_epochs": "unimax"}


@dataclass(frozen=True, kw_only=True)
class MixtureRule(MixtureSettings):
    name: str
    section: Section

    @classmethod
    def read(cls, name: str, section: Section, files: ExperimentFiles) -> "MixtureRule":
        own = section.checked(types_of(MixtureSettings))
        values = only_keys_of(MixtureDefaults, vars(files.settings)) | own
        rule = cls(name=name, section=section, **values)
        if "mixtures" in own:
            if key := min(own.keys() - {"mixtures"}, default=None):
                raise section.error(
                    key, f"{name!r} is made of mixtures. Set {key} in those instead."
                )
            if not rule.mixtures:
                problem = f"{name!r} has no mixtures. Write {{ a = 3, b = 1 }}."
                raise section.error("mixtures", problem)
            return rule
        if not rule.groups:
            raise section.error("groups", f'mixture {name!r} has no groups. Add groups = ["..."].')
        if "prompt_seed" in own and not rule.prompts_per_dataset:
            problem = "prompt_seed has no effect without prompts_per_dataset."
            raise section.error("prompt_seed", problem)
        for key, rate in _RATE_OF_KEY.items():
            if key in own and rule.rate != rate:
                problem = f'{key} has no effect here. Set rate = "{rate}" or remove it.'
                raise section.error(key, problem)
        if rule.rate == "unimax" and not rule.budget:
            problem = "unimax needs a budget. Add the examples that you will train on."
            raise section.error("rate", problem)
        return rule

    @property
    def score_eval(self) -> bool:
        return self.form == "score_eval"

    @property
    def rate_rule(self) -> RateRule:
        return RateRule(
            kind="mixtures" if self.mixtures else self.rate,
            cap=self.cap,
            temperature=self.temperature,
            budget=self.budget,
            max_epochs=self.max_epochs,
            weights=tuple(self.weights.items()),
            counts_all_rows=self.count_rows == "all",
        )


def read_rules(files: ExperimentFiles) -> list[MixtureRule]:
    tables = files.section.section("mixtures").sections()
    return [MixtureRule.read(name, table, files) for name, table in tables.items()]
