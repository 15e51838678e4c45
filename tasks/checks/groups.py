"""The finding `group-misspelt`: a typo in a group keeps a dataset out of its mixture.

Names that differ on purpose, such as `train1` and `train2`, `lang_en` and `lang_es`, or `nli` and
`mnli`, are no near misses.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from ..experiment.specs import Experiment, TaskSpec
from .findings import Finding, finding

_ROLES = {"train", "training", "eval", "evaluation", "test", "valid", "validation"}


def misspelt_groups(experiment: Experiment, tasks: Sequence[TaskSpec]) -> Iterator[Finding]:
    """The typos that concern a group of `tasks`."""
    rows = Counter(group.casefold() for each in experiment.datasets for group in each.groups)
    read = {group.casefold() for task in tasks for group in task.dataset.groups}
    unused = {n.subject.casefold() for n in experiment.notices if n.code == "group-unused"}
    # Without mixtures in the TOML file, each group makes one, and so no group is unused.
    suspects = unused or {name.casefold() for name in experiment.mixtures}

    def standing(group: str) -> tuple[bool, bool, int, str]:
        return group not in unused, not _ROLES.isdisjoint(_words(group)), rows[group], group

    for dataset in experiment.datasets:
        for group in dataset.groups:
            if (own := group.casefold()) not in suspects or not dataset.gated:
                continue
            near = [
                other
                for other in (rows if own in read else read)
                if other not in unused and _is_near(own, other) and standing(other) > standing(own)
            ]
            if near:
                meant = max(near, key=standing)
                message = (
                    f"{dataset.place}: the group {group!r} of {dataset.label} is a near miss of "
                    f"{meant!r}, so the dataset is left out of that group's mixtures."
                )
                fix = f"Write {meant!r}, or give the group a name that is less alike."
                yield finding("group-misspelt", message, group, fix=fix)


def _words(group: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", group)


def _is_near(first: str, second: str) -> bool:
    if first[:1] != second[:1] or abs(len(first) - len(second)) > 1:
        return False
    words = _words(first), _words(second)
    if "".join(words[0]) == "".join(words[1]):
        return not re.search(r"\d\D\d|[^\w .-]", f"{first}  {second}")  # 1.10 is not 11.0.
    if len(words[0]) != len(words[1]):
        return False
    pairs = [(a, b) for a, b in zip(*words, strict=True) if a != b]
    return len(pairs) == 1 and _is_typo(*sorted(pairs[0], key=len))


def _is_typo(shorter: str, longer: str) -> bool:
    start = next((n for n, letter in enumerate(shorter) if letter != longer[n]), len(shorter))
    if len(longer) < 4 or not start or not (shorter + longer).isalpha():
        return False
    own, other = shorter[start:], longer[start:]
    if len(shorter) == len(longer):
        is_swapped = own[:2] == other[1::-1] and own[2:] == other[2:]
        # Many words are one letter from another, as text is from test.
        is_role = len(longer) > 4 and not _ROLES.isdisjoint((shorter, longer))
        return is_swapped or (is_role and own[1:] == other[1:])
    if own != other[1:]:
        return False
    if own:
        return len(longer) > 5 or not _ROLES.isdisjoint((shorter, longer))
    # A last letter may tell variants apart, as in traina.
    return longer in _ROLES or other in ("s", shorter[-1])
