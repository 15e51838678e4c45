"""What files outside the store were made from, so that a later change can be found and named."""

from dataclasses import astuple, dataclass

from ..errors import SourceError
from ..examples.fingerprints import FORMAT_VERSION, data_fingerprint, digest, recipe
from ..experiment.specs import TaskSpec


@dataclass(frozen=True)
class Provenance:
    store_format: int
    recipe: dict[str, str]
    # Identifies the rows when they are not on this machine. It has no path, as files get moved.
    source: dict[str, str | None]

    @classmethod
    def of(cls, task: TaskSpec, parts: dict[str, str] | None = None) -> "Provenance":
        """`parts` take the place of the task's recipe."""
        source = task.dataset.source
        identity = {
            "name": source.name,
            "hub_id": source.hub.repository,
            "hub_config": source.hub.config,
            "hub_revision": source.hub.revision,
            "reading": digest(source.aliases, astuple(source.repairs)),
        }
        if source.speech:
            identity["speech"] = digest(source.speech.reading())
        return cls(FORMAT_VERSION, parts or recipe(task), identity)

    def changes(
        self, task: TaskSpec, split: str, rows_fingerprint: str, parts: dict[str, str] | None = None
    ) -> list[str]:
        """The parts of `task` that differ from what made `split`. Downloads no dataset."""
        now, source = Provenance.of(task, parts), task.dataset.source
        same = {
            key: self.recipe.get(key) == now.recipe.get(key) for key in now.recipe | self.recipe
        }
        if source.is_on_this_machine(split):
            same["data"] = data_fingerprint(task, split, source.open(split)) == rows_fingerprint
        else:
            same["data"] = now.source == self.source
        same["version of promptmix"] = now.store_format == self.store_format
        return [name for name, equal in same.items() if not equal]

    def is_current(
        self, task: TaskSpec, split: str, rows_fingerprint: str, parts: dict[str, str] | None = None
    ) -> bool:
        try:
            return not self.changes(task, split, rows_fingerprint, parts)
        except SourceError:
            return False
