"""Whether an encoder-decoder's inputs end in EOS. Training and scoring both ask here."""

from ..system.settings import packaged_table
from .loading import ModelFiles


def decide_input_eos(
    model: str, *, chosen: bool | None, configured: bool | None, t0_preset: bool = False
) -> bool:
    """The first of these decides: `chosen` (the flag), the record in a checkpoint of ours,
    `configured` (the TOML file), T0's preset or one of T0's models, the model's tokenizer.

    Always false for a decoder-only model, whose answer follows its input directly.
    """
    files = ModelFiles(model)
    if not files.config().is_encoder_decoder:
        return False
    if chosen is not None:
        return chosen
    if recorded := files.recorded_vocabulary():
        return recorded.input_eos
    if configured is not None:
        return configured
    if t0_preset or _is_t0(files):
        return False
    tokenizer = files.tokenizer()
    return tokenizer.eos_token_id in tokenizer("a").input_ids[1:]


def _is_t0(files: ModelFiles) -> bool:
    """By its name on the Hub, or by its folder in the Hub's cache. An adapter goes by its base."""
    known = packaged_table("models.toml")["no_input_eos"]
    names = {files.base.name, *files.base.folder.resolve().parts}
    return any(
        name.lower() in (id_, f"models--{id_.replace('/', '--')}")
        for id_ in map(str.lower, known)
        for name in names
    )
