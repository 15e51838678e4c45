"""The card that says what an export, a stream file or a run was made from."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..examples.lazy import LazySplit
from ..experiment.specs import DatasetSpec, MixtureSpec
from ..store.stored_split import StoredSplit
from ..system.errors import first_few
from ..system.files import LOCAL
from ..system.overwriting import OverwriteGuard
from ..system.verifying import Verdict

CARD = "README.md"


@dataclass(frozen=True)
class Credit:
    dataset: str = ""
    source: str = ""
    license: str = ""

    @classmethod
    def of(cls, dataset: DatasetSpec) -> "Credit":
        # A card gets published, so it names files without their folders.
        source = re.sub(r"(^|[=:])[/~][^;]*/", r"\1", dataset.source.origin())
        return cls(dataset.label, source, dataset.license)


@dataclass
class Ingredient:
    """What one split of one task contributed."""

    credit: Credit
    split: str
    fingerprint: str
    # By reason, the rows that gave no example.
    removed: dict[str, int]
    # By unit, such as "examples".
    amounts: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, lazy: LazySplit, stored: StoredSplit | None, **amounts: int) -> "Ingredient":
        if stored is None:
            removed = {why: len(rows) for why, rows in lazy.kept.dropped_by_reason.items()}
        else:
            removed = stored.counts.dropped
        return cls(Credit.of(lazy.task.dataset), lazy.name, lazy.data_fingerprint, removed, amounts)


def card(title: str, notes: Sequence[str], ingredients: Iterable[Ingredient]) -> str:
    """Markdown, with a line for each split of each dataset. `notes` are paragraphs of Markdown."""
    groups, totals = defaultdict(list), Counter[tuple[str, str]]()
    for each in ingredients:
        groups[each.credit.dataset, each.split].append(each)
        totals.update({(each.split, unit): n for unit, n in each.amounts.items()})
    units = list(dict.fromkeys(unit for _, unit in totals))
    header = ["Dataset", "Split", "Source", "Fingerprint", "License", *map(str.capitalize, units)]
    rows = [[*header, "Rows removed"], ["---"] * (len(header) + 1)]
    for (dataset, split), own in sorted(groups.items()):
        facts = [(each.credit.source, each.fingerprint[:16], each.credit.license) for each in own]
        cells = [dataset, split, *(", ".join(dict.fromkeys(x)) for x in zip(*facts, strict=True))]
        for unit in units:
            amount = sum(each.amounts.get(unit, 0) for each in own)
            cells.append(f"{amount:,} ({amount / max(1, totals[split, unit]):.1%})")
        removed = Counter[str]()
        for each in own:
            removed |= Counter(each.removed)
        cells.append(", ".join(f"{n:,} {why.replace('_', ' ')}" for why, n in removed.items()))
        rows.append(list(map(as_text, cells)))
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    end = (
        "Shares are within a split. Rows removed are the most that one of a dataset's prompts lost "
        "for each reason. The text is under the licenses of its datasets and templates."
    )
    return "\n\n".join([f"# {as_text(title)}", *notes, table, end]) + "\n\n"


def left_out_notes(mixture: MixtureSpec) -> list[str]:
    by_reason = defaultdict(list)
    for item in mixture.left_out:
        by_reason[item.reason].append(item.name)
    return [as_text(f"Left out ({why}): {first_few(names)}.") for why, names in by_reason.items()]


def as_text(text: str) -> str:
    """Escapes all that Markdown or HTML could take for markup. Within a word, `_` is none."""
    return re.sub(r"[^\w ,.()/%:;=@'-]|\b_|_\b|(?<=:)/", lambda match: f"&#{ord(match[0])};", text)


def verify_card(path: Path) -> Verdict:
    if (content := LOCAL.read(path)) is None:
        return Verdict(path.name, str(path), "missing", "`datasets` finds the tasks by it")
    if _is_ours(content):
        return Verdict(path.name, str(path), "ok")
    return Verdict(path.name, str(path), "unverified", "edited")


def write_card(path: Path, text: str, guard: OverwriteGuard) -> list[str]:
    """Returns warnings. A file that someone else wrote or edited is left alone."""
    warnings = []
    if path.is_symlink() or verify_card(path).state == "unverified":
        spare = path.with_suffix(".promptmix.md")
        guard.check(spare, lambda found: _is_ours(found.read_bytes()))
        advice = " For load_dataset to find the tasks, copy its header." * text.startswith("---")
        warnings.append(
            f"{path} was written or edited by someone else, so the card is in {spare.name}.{advice}"
        )
        path = spare
    LOCAL.update(path, text.encode() + _signature(text.encode()))
    return warnings


def _signature(content: bytes) -> bytes:
    digest = hashlib.sha256(content).hexdigest()[:16]
    return f"<!-- promptmix rewrites this card unless it has been edited: {digest} -->\n".encode()


def _is_ours(content: bytes) -> bool:
    body = content.rpartition(b"<!--")[0]
    return content == body + _signature(body)
