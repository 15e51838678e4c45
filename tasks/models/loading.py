"""A model and its tokenizer, from a folder or the Hub. Code that comes with one is never run."""

import hashlib
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..system.errors import ModelError, option
from ..system.extras import require_extra
from ..vocabulary.huggingface.location import (
    TOKENIZER_FILES,
    VOCABULARY_FILES,
    WEIGHTS,
    Location,
    adapter_base,
    locate,
    matching,
)
from ..vocabulary.huggingface.model_files import (
    is_encoder_decoder,
    quiet_transformers,
    read_config,
    read_tokenizer,
    read_weights,
)
from ..vocabulary.huggingface.pretrained import open_pretrained
from .backend import Backend, ModelOptions
from .integrity import check_model
from .records import RecordedVocabulary, read_vocabulary
from .speech_model import SpeechModel

_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
# Configuration, weights, tokenizer and recorded vocabulary; not results kept beside them.
_MODEL_FILES = ("*config.json", *WEIGHTS, "*.index.json", *VOCABULARY_FILES)
_ADAPTER_FILES = ("*config.json", *_ADAPTER_WEIGHTS, *TOKENIZER_FILES)


def load_model(name_or_folder: str, options: ModelOptions) -> Backend | SpeechModel:
    from .torch_backend import TorchBackend

    files = ModelFiles(name_or_folder)
    device = _device(options.device)
    with quiet_transformers():
        if files.is_whisper():
            from transformers import AutoModelForSpeechSeq2Seq

            whisper = files.model(AutoModelForSpeechSeq2Seq, options.dtype, device)
            return SpeechModel(whisper, files.tokenizer(), options)
        architecture = files.architecture()
        recorded = files.recorded_vocabulary()
        tokenizer = recorded.encoder if recorded else open_pretrained(name_or_folder).tokenizer
        _ = tokenizer.special  # Refuses one without EOS before the weights are read.
        return TorchBackend(files.model(architecture, options.dtype, device), tokenizer, options)


def model_fingerprint(name_or_folder: str) -> str:
    """A digest of the weights, configuration and tokenizer. Moving the folder keeps it."""
    files = ModelFiles(name_or_folder)
    base = files.base.commit or _digest(files.base.folder, _MODEL_FILES)
    return _digest(files.location.folder, _ADAPTER_FILES, base) if files.is_adapter else base


def _digest(folder: Path, patterns: Iterable[str], start: str = "") -> str:
    digest = hashlib.sha256(start.encode())
    for path in matching(folder, *patterns):
        with path.open("rb") as file:
            digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


class ModelFiles:
    """The files of a whole model, or of a peft adapter and its base model."""

    def __init__(self, name: str) -> None:
        self._name, base = name, adapter_base(name)
        self.location = Location(name, Path(name).expanduser()) if base else locate(name)
        self.base, self.is_adapter = base or self.location, base is not None

    def config(self) -> Any:
        return read_config(self.base)

    def recorded_vocabulary(self) -> RecordedVocabulary | None:
        return read_vocabulary(self.location)

    def is_whisper(self) -> bool:
        return bool(self.config().model_type == "whisper")

    def architecture(self, adapter: Path | None = None) -> Any:
        """The class that it came as, unless an adapter was trained on its text model alone."""
        import transformers as hf
        from safetensors import safe_open

        if is_encoder_decoder(self._name, config := self.config()):
            return hf.AutoModelForSeq2SeqLM
        is_whole = type(config) in hf.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        if is_whole and type(config) in hf.MODEL_FOR_CAUSAL_LM_MAPPING:
            for path in matching(adapter or self.location.folder, _ADAPTER_WEIGHTS[0]):
                with safe_open(path, "pt") as weights:
                    is_whole = any("language_model." in name for name in weights.keys())  # noqa: SIM118
        return hf.AutoModelForImageTextToText if is_whole else hf.AutoModelForCausalLM

    def tokenizer(self) -> Any:
        own = matching(self.location.folder, *TOKENIZER_FILES)
        return read_tokenizer(self.location if own else self.base)

    def model(self, architecture: Any, dtype: str, device: Any, **config: Any) -> Any:
        import torch

        # For weights in PyTorch's format, as T0's are, transformers would start a thread that asks
        # a service of the Hub to convert them, and to open a pull request on the repository.
        os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "true")
        for folder in dict.fromkeys([self.location.folder, self.base.folder]):
            check_model(folder)
        arguments = {"dtype": dtype, "device_map": device, "output_loading_info": True}
        try:
            model, report = read_weights(self.base, architecture, **arguments, **config)
        except ModelError as error:
            if not isinstance(error.__cause__, torch.OutOfMemoryError):
                raise
            raise ModelError(
                f"{self._name} does not fit in the device's memory. "
                f"Use {option('dtype', 'bfloat16')}, {option('device', 'auto')} or a smaller model."
            ) from error.__cause__
        if missing := sorted(report["missing_keys"]):
            raise ModelError(
                f"{self._name} lacks {len(missing)} of the weights of {type(model).__name__}, "
                f"such as {missing[0]}, which would be random. Use a whole language model."
            )
        return self._with_adapter(model) if self.is_adapter else model

    def _with_adapter(self, model: Any) -> Any:
        """Merges it in. The result is a plain model of `transformers`, and runs as fast."""
        require_extra("torch", "An adapter", "peft")
        from peft import PeftConfig, PeftModel

        if not matching(self.location.folder, *_ADAPTER_WEIGHTS):
            raise ModelError(f"{self._name} has no {_ADAPTER_WEIGHTS[0]}. Copy the whole folder.")
        if self.recorded_vocabulary():
            self._move_to_own_ids(model)
        try:
            config = PeftConfig.from_pretrained(str(self.location.folder))
            if isinstance(tokens := getattr(config, "trainable_token_indices", None), dict):
                fit_embeddings(model, map(max, tokens.values()))
            with warnings.catch_warnings():
                # peft would only warn, and leave those weights at their initial values.
                warnings.filterwarnings("error", "(?s).*missing adapter keys")
                adapted = PeftModel.from_pretrained(model, str(self.location.folder))
            return adapted.merge_and_unload()
        # Each kind of adapter, and each format of file, has errors of its own.
        except Exception as error:
            raise self.location.unreadable("adapter", error) from error

    def _move_to_own_ids(self, model: Any) -> None:
        """Reorders the base model's embeddings as training did, if it used a shifted vocabulary."""
        from .shifted_ids import move_rows, token_name

        own, base = (
            {token_name(piece): id_ for piece, id_ in tokenizer.get_vocab().items()}
            for tokenizer in (self.tokenizer(), read_tokenizer(self.base))
        )
        sources = {id_: base[token] for token, id_ in own.items() if token in base}
        if any(id_ != row for id_, row in sources.items()):
            move_rows(model, sources, len(own))


def fit_embeddings(model: Any, ids: Iterable[int]) -> range:
    """Adds embeddings until the model has these ids. Returns the new ones."""
    import torch

    if new := range(len(model.get_input_embeddings().weight), max(ids, default=0) + 1):
        torch.manual_seed(0)  # They are drawn near the mean, and must be equal in every process.
        model.resize_token_embeddings(new.stop)
    return new


def _device(name: str | None) -> Any:
    import torch

    if name == "auto":
        return name
    known = ["cpu"]
    if accelerator := torch.accelerator.current_accelerator(check_available=True):
        count = torch.accelerator.device_count()
        known += [accelerator.type, *(f"{accelerator.type}:{index}" for index in range(count))]
    if name is None:
        return torch.device(known[1] if len(known) > 1 else "cpu")
    if name not in known:
        raise ModelError(
            f"PyTorch sees no device {name!r} here. Choose from {', '.join(known)}, auto."
        )
    return torch.device(name)
