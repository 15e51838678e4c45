"""Worked examples from the training split, to put before an input."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from ..sources import Rows
from ..system.errors import TemplateError
from ..system.randomness import derive_key, permute, scramble
from .conversation import Pair
from .jinja.labels import Labels
from .options import OptionLister
from .prompt import NO_LABEL, Prompt
from .rendered import Rendered
from .renderer import Filters, Renderer
from .rows import read_batch

_MOST_CANDIDATES_AT_ONCE = 2**14


class Demonstrations:
    def __init__(self, prompt: Prompt, labels: Labels, training: Rows, filters: Filters) -> None:
        self._prompt, self._training, template = prompt, training, prompt.template
        self._key = np.uint64(derive_key("shots", prompt.seed, *prompt.dataset_key, template.name))
        # Demonstrations list their options in the style that was drawn for the example.
        self._lister = OptionLister(prompt)
        self._renderers = {
            x: Renderer(replace(prompt, template=replace(template, options=x)), labels, filters)
            for x in self._lister.styles
        }

    def draw(self, examples: Rendered) -> list[list[Pair]]:
        """For each example, the first labelled ones in its own seeded order of the rows."""
        keys = scramble(self._key + np.array(examples.rows, np.uint64))
        counts = np.array(self._prompt.shot_counts or [self._prompt.shots])
        wanted = counts[scramble(keys) % np.uint64(len(counts))].tolist()
        drawn: list[list[Pair]] = [[] for _ in examples.rows]
        groups = defaultdict[tuple[str, bool], list[int]](list)
        for index, row in enumerate(examples.rows):
            if wanted[index]:
                # The first example goes alone, so that a split with too few rows fails early.
                groups[self._lister.style(row), not groups].append(index)
        for (style, _), waiting in groups.items():
            renderer, tried, size = self._renderers[style], 0, len(self._training)
            while waiting:
                if tried == size:
                    raise self._too_few(len(drawn[waiting[0]]))
                count = max(
                    self._prompt.shots, min(tried, _MOST_CANDIDATES_AT_ONCE // len(waiting))
                )
                positions = range(tried, min(size, tried + count))
                own_keys = keys[waiting].repeat(len(positions))
                offers = permute(np.tile(positions, len(waiting)), size, own_keys)
                usable = self._labelled(renderer, np.unique(offers).tolist())
                for at, rows in zip(
                    waiting, offers.reshape(len(waiting), -1).tolist(), strict=True
                ):
                    itself = examples.inputs[at], examples.targets[at]
                    pairs = (usable[row] for row in rows if row in usable)
                    good = [pair for pair in pairs if not self._is_copy(pair, itself)]
                    drawn[at] += good[: wanted[at] - len(drawn[at])]
                waiting = [at for at in waiting if len(drawn[at]) < wanted[at]]
                tried = positions.stop
        return drawn

    def _labelled(self, renderer: Renderer, rows: list[int]) -> dict[int, Pair]:
        made = renderer.render(read_batch(self._training, rows, renderer.names))
        examples = zip(made.rows, made.inputs, made.targets, strict=True)
        return {row: (inputs, target) for row, inputs, target in examples if target != NO_LABEL}

    def _is_copy(self, one: Pair, other: Pair) -> bool:
        """By text, so that a repeated row is one too, in whatever order it lists its options."""
        if self._prompt.template.options:
            return len(one[0]) == len(other[0]) and sorted(one[0]) == sorted(other[0])
        return one == other

    def _too_few(self, found: int) -> TemplateError:
        template = self._prompt.template
        return TemplateError(
            f"{template.path}:{template.line}: shots is {self._prompt.shots}, but for template "
            f"{template.name!r} only {found} of the {len(self._training):,} training rows give a "
            "labelled example other than the one asked. Lower shots, or add rows."
        )
