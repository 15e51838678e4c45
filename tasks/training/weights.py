"""The weights of a run, which a checkpoint holds as a whole model, an adapter or shards."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from ..errors import TrainingError, option
from ..vocabulary.huggingface.location import first_line
from .model import TrainableModel
from .recipe import Recipe
from .sharding import load_shards, shard, whole
from .state import SHARDS_FOLDER


class Weights:
    """A run's weights. They are loaded whole and on the CPU, and then sharded over any `mesh`."""

    def __init__(
        self,
        open_model: Callable[[str], TrainableModel],
        start: str,
        checkpoint: Path | None,
        recipe: Recipe,
        mesh: DeviceMesh | None = None,
    ) -> None:
        if Path(start, SHARDS_FOLDER).is_dir():
            raise TrainingError(
                f"{start} is a sharded checkpoint, which only its own run can resume from. "
                f"Start from the finished run, with {option('model', str(Path(start).parent))}."
            )
        self._in_shards = recipe.fsdp and not recipe.lora_rank
        self.trainable = open_model(start if recipe.lora_rank else str(checkpoint or start))
        self._adapter = None
        if recipe.lora_rank:
            from .lora import Adapter

            self._adapter = Adapter(self.trainable, start, recipe)
            if checkpoint:
                self._adapter.load(checkpoint)
        elif checkpoint and self._in_shards:
            load_shards(self.shards(), checkpoint / SHARDS_FOLDER, alone=True)
        self.loss = self.trainable.loss()
        if mesh is not None:
            shard(self.trainable.model, mesh)

    def trained(self) -> list[Tensor]:
        return [weight for weight in self.trainable.model.parameters() if weight.requires_grad]

    def shards(self) -> dict[str, Tensor]:
        """What each process saves its slice of."""
        return self.trainable.model.state_dict() if self._in_shards else {}

    def gather_adapter(self) -> dict[str, Tensor]:
        """Gathers the adapter's weights for `save`. Every process must call this."""
        weights = self._adapter.weights() if self._adapter else {}
        return {name: whole(w.detach()).to("cpu", copy=True) for name, w in weights.items()}

    def save(self, folder: Path, adapter: dict[str, Tensor]) -> None:
        """Saves everything except the shards."""
        if self._adapter:
            self._adapter.save(folder, adapter)
            self.trainable.save_tokens(folder)
        elif self._in_shards:
            self.trainable.save_config(folder)
            self.trainable.save_tokens(folder)
        else:
            self.trainable.save(folder)

    def assemble(self, folder: Path) -> None:
        """Writes a plain, whole model. One process does this, on weights that it never sharded."""
        if self._adapter:
            self._adapter.merge()
        with writing("the finished model", folder.parent):
            self.trainable.save(folder)


@contextmanager
def writing(what: str, run: Path) -> Iterator[None]:
    try:
        yield
    # safetensors, tokenizers and torch each report a full disk in a way of their own.
    except Exception as error:
        raise TrainingError(
            f"Cannot write {what} in {run} ({first_line(error)}). Make room, "
            "and run the command again to resume from the last checkpoint."
        ) from error
