"""The store of a Beam run: a folder under `--out`, through which workers hand over shards."""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from ... import settings
from ...checked_file import verify_blocks
from ...errors import StoreError
from ...examples.fingerprints import FORMAT_VERSION
from ...store.shards import Shard
from ...store.stored_split import StoredSplit
from ...vocabulary import VocabularySpec
from ...vocabulary.download import model_path
from .remote import RemoteFiles

STAGING = Path(".promptmix-store", f"v{FORMAT_VERSION}")


def stage_shard(files: RemoteFiles, folder: Path, shard: Shard) -> None:
    """Uploads a shard, then a JSON receipt with its counts, so the launcher need not open it."""
    path = STAGING / folder.name / shard.file
    files.upload(folder / shard.file, path)
    files.write(path.with_suffix(".json"), json.dumps(asdict(shard)).encode())


def staged_shards(files: RemoteFiles, fingerprint: str) -> dict[str, Shard]:
    """By name, the shards that have a receipt and their full size."""
    folder, shards = STAGING / fingerprint, {}
    sizes = files.sizes(folder)
    for receipt in files.read_all(folder / name for name in sizes if name.endswith(".json")):
        with suppress(ValueError, KeyError, TypeError):
            shard = Shard.from_json(json.loads(receipt))
            if sizes.get(shard.file) == shard.size:
                shards[shard.file] = shard
    return shards


def stage_vocabulary(files: RemoteFiles, vocabulary: VocabularySpec) -> VocabularySpec:
    """Uploads the vocabulary's model, and returns a spec that points to it within `files`."""
    model = model_path(vocabulary.model).read_bytes()
    path = STAGING / "vocabularies" / f"{hashlib.sha256(model).hexdigest()}.model"
    if files.read(path) != model:
        files.write(path, model)
    return replace(vocabulary, model=path)


def fetch_vocabulary(files: RemoteFiles, staged: VocabularySpec) -> VocabularySpec:
    path = model_path(staged.model)
    local = settings.home() / "vocabularies" / path.name
    if not local.exists():
        files.download(path, local)
    return replace(staged, model=local)


@dataclass(frozen=True)
class StagedSplit(StoredSplit):
    """Downloads each shard into `folder` when it is first read."""

    files: RemoteFiles = field(kw_only=True)

    def path(self, shard: int) -> Path:
        path = super().path(shard)
        if not path.exists():
            self._download(self.shards[shard], path)
        return path

    def _download(self, shard: Shard, local: Path) -> None:
        staged = STAGING / self.fingerprint / shard.file
        self.files.download(staged, local)
        if verify_blocks(self.task, local, shard.checksum, shard.size).state == "damaged":
            local.unlink()
            # Without its receipt it is made again. Another worker may have removed that already.
            with suppress(StoreError):
                self.files.remove(staged.with_suffix(".json"))
            raise StoreError(
                f"{self.files.place(staged)} is damaged. Run the command again to rebuild it."
            )
