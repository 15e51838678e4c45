"""Writes a spec's shift, sentinels and newline into the SentencePiece model itself.

Whatever loads the result, in Python or in TensorFlow, gives the final ids with no arithmetic.
"""

from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from sentencepiece import SentencePieceProcessor
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from ...system.errors import VocabularyError
from ..spec import PEGASUS_SHIFT, SENTINELS, VocabularySpec

_Piece = ModelProto.SentencePiece
_FIRST_RESERVED_ID = 2
_NEWLINE_ID = 102
_SPEECH_ID = 103


def load_model(path: Path, spec: VocabularySpec) -> SentencePieceProcessor:
    try:
        model = ModelProto.FromString(path.read_bytes())
        _check_pad_and_eos(model, path)
        _add_pieces(model, spec, path)
        return SentencePieceProcessor(model_proto=model.SerializeToString())
    except OSError as error:
        raise VocabularyError(
            f"{path}: cannot read the vocabulary ({error.strerror}). "
            "Give the path of a SentencePiece .model file."
        ) from error
    except (DecodeError, RuntimeError) as error:
        raise VocabularyError(
            f"{path} is not a whole SentencePiece model. Give the .model file that training wrote, "
            "not a .vocab or a tokenizer.json."
        ) from error


def _check_pad_and_eos(model: Any, path: Path) -> None:
    if not model.HasField("normalizer_spec"):  # It follows the pieces, so a cut file lacks it.
        raise DecodeError("it is cut short")
    found = [(piece.piece, piece.type) for piece in model.pieces[:2]]
    names = model.trainer_spec.pad_piece, model.trainer_spec.eos_piece
    if found != [(name, _Piece.CONTROL) for name in names]:
        raise VocabularyError(
            f"{path}: ids 0 and 1 must be padding and EOS, but they are "
            f"{' and '.join(repr(name) for name, _ in found)}. "
            "Train the model with pad_id=0, eos_id=1, unk_id=2 and bos_id=-1."
        )


def _add_pieces(model: Any, spec: VocabularySpec, path: Path) -> None:
    # Only `newline` and a shift need the names, and listing them takes a while.
    own = {piece.piece: piece for piece in model.pieces} if spec.shift or spec.newline else {}
    for number in reversed(range(spec.extra_ids)):
        model.pieces.append(_sentinel(number))

    reserved = range(_FIRST_RESERVED_ID, _FIRST_RESERVED_ID + spec.shift)
    named = {}
    if spec.shift >= PEGASUS_SHIFT:
        named[_SPEECH_ID] = _marker("speech")
        if not spec.extra_ids:
            named |= {reserved[number]: _sentinel(number) for number in range(SENTINELS)}
    if spec.newline in own:
        own[spec.newline].type = _Piece.USER_DEFINED
    elif spec.newline and reserved:
        named[min(_NEWLINE_ID, reserved[-1])] = _Piece(piece=spec.newline, type=_Piece.USER_DEFINED)
    elif spec.newline:
        raise VocabularyError(
            f"{path} has no piece {spec.newline!r} for line feeds, and without a shift no id is "
            f"free for one. Use shift={PEGASUS_SHIFT}, or name a piece that the model has."
        )
    for id_ in reserved:
        free = id_ not in named or named[id_].piece in own
        model.pieces.insert(id_, _marker(f"reserved_{id_}") if free else named[id_])


def _sentinel(number: int) -> Any:
    return _Piece(piece=f"▁<extra_id_{number}>", score=0.0, type=_Piece.USER_DEFINED)


def _marker(name: str) -> Any:
    """A piece that decodes to its name, and that no text encodes to."""
    return _Piece(piece=f"▁<{name}>", type=_Piece.UNUSED)
