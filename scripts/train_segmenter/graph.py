"""The ONNX graph: characters to pieces, pieces to scores, and scores back to characters.

A piece is a run of letters, of digits or of one mark. The network takes one step for each piece,
a quarter as many as there are characters. Training runs the first stage too, so the two agree.
"""

import json

import numpy as np
import onnx
import onnx.parser
from alphabet import SPACE, Alphabet
from network import LAYERS, WIDTH, Network
from onnx import helper, numpy_helper

FEATURES = ("capitalized",)
_FORMAT_VERSION = 1
_HEAD, _TAIL = 6, 4
_LONG = 8

# What is known of a piece, in the order in which the graph joins it.
_FACTS = [
    *(f"head{n}" for n in range(_HEAD)),
    *(f"tail{n}" for n in range(_TAIL)),
    *("length", "kind", "follower", "first_upper", "last_upper", "constant"),
]
# Each key is a hash of some facts, and selects one embedding.
_KEYS = {
    "word": _FACTS[: _HEAD + _TAIL + 1],
    "prefix": ["head0", "head1", "head2"],
    "suffix": ["tail0", "tail1", "tail2"],
    "ending": ["tail0", "tail1"],
    "shape": ["length", "kind", "first_upper", "last_upper"],
    "spacing": ["kind", "follower", "first_upper"],
}
SPELLING_KEYS = 4

# [B, T] characters to [B, N] pieces. Slot N collects whatever starts or ends no piece.
_PIECES = """
    kind = Gather(kinds, units)
    later = Slice(kind, one, far, one)
    follower = Pad(later, pad_right, space)
    continues = Equal(kind, follower)
    changes = Not(continues)
    alone = Gather(stands_alone, units)
    breaks = Or(changes, alone)
    written = Greater(kind, space)
    is_end = And(breaks, written)
    ends = Cast<to = 7>(is_end)
    piece = CumSum<exclusive = 1>(ends, axis)
    counts = ReduceSum<keepdims = 0>(ends, one)
    most = ReduceMax(counts)
    spare = Max(most, one)
    slots = Add(spare, one)
    batch = Shape<end = 1>(units)
    slots_shape = Concat<axis = 0>(batch, slots)
    blank = Expand(zero, slots_shape)
    shape = Shape(units)
    all_ones = Expand(one, shape)
    position = CumSum<exclusive = 1>(all_ones, axis)
    end_slot = Where(is_end, piece, spare)
    last_and_spare = ScatterElements<axis = 1>(blank, end_slot, position)
    last = Slice(last_and_spare, zero, spare, one)
    slot = Where(written, piece, spare)
    first_and_spare = ScatterElements<axis = 1, reduction = "min">(last_and_spare, slot, position)
    first = Slice(first_and_spare, zero, spare, one)

    first3 = Unsqueeze(first, two)
    last3 = Unsqueeze(last, two)
    head_unclipped = Add(first3, head_steps)
    head = Min(head_unclipped, last3)
    tail_unclipped = Sub(last3, tail_steps)
    tail = Max(tail_unclipped, first3)
    spelt_at = Concat<axis = 2>(head, tail)
    letters = Gather(folded, units)
    spelling = local.read(letters, spelt_at)
    span = Sub(last3, first3)
    length = Min(span, long)
    piece_kind = local.read(kind, last3)
    follower_kind = local.read(follower, last3)
    spacing = Min(follower_kind, other)
    upper_float = Squeeze(features, two)
    upper = Cast<to = 7>(upper_float)
    edges = Concat<axis = 2>(first3, last3)
    case = local.read(upper, edges)
    edge_shape = Shape(last3)
    constant = Expand(one, edge_shape)
    facts = Concat<axis = 2>(spelling, length, piece_kind, spacing, case, constant)
    keys = MatMul(facts, multipliers)
"""
_READ = """
<domain: "local", opset_import: ["": 18]>
read (values, positions) => (found) {
    rows = Flatten(positions)
    flat = GatherElements<axis = 1>(values, rows)
    shape = Shape(positions)
    found = Reshape(flat, shape)
}
"""
_EMBEDDING = """
    rows = ai.onnx.ml.LabelEncoder<default_int64 = 0>(keys)
    vectors = Gather(embeddings, rows)
    summed = ReduceSum<keepdims = 0>(vectors, two)
    layer0 = Transpose<perm = [1, 0, 2]>(summed)
    steps = Cast<to = 6>(counts)
"""
_LAYER = """
    both{n} = LSTM<direction = "bidirectional", hidden_size = {width}>(
        layer{n}, input_weights{n}, state_weights{n}, biases{n}, steps)
    beside{n} = Transpose<perm = [0, 2, 1, 3]>(both{n})
    layer{next} = Reshape(beside{n}, join_directions)
"""
_SCORES = """
    weighted = MatMul(layer{n}, label_weights)
    by_step = Add(weighted, label_biases)
    by_piece = Transpose<perm = [1, 0, 2]>(by_step)
    end_piece = Mul(piece, ends)
    end_piece3 = Unsqueeze(end_piece, two)
    by_character = GatherND<batch_dims = 1>(by_piece, end_piece3)
    is_end3 = Unsqueeze(is_end, two)
    output = Where(is_end3, by_character, ends_nothing)
"""


def piece_finder(alphabet: Alphabet) -> bytes:
    """The first stage alone, which gives the keys and the last position of each piece."""
    outputs = "int64[B, N, K] keys, int64[B, N] last"
    return _assemble(outputs, _PIECES, _piece_constants(alphabet)).SerializeToString()


def export(alphabet: Alphabet, keys: np.ndarray, network: Network, language: str) -> bytes:
    """The whole model. `keys[n]` selects row n + 1 of the embeddings."""
    constants = _piece_constants(alphabet)
    constants["join_directions"] = np.array([0, 0, -1])
    constants["ends_nothing"] = np.array([1, 0, 0, 0, 0], np.float32)
    body = ""
    for name, weights in network.onnx_weights().items():
        if "biases" in name:
            constants[name] = weights
            continue
        # Weights are stored in 8 bits. ONNX Runtime widens them once, as it loads the model.
        scale = np.abs(weights).max(axis=-1, keepdims=True).clip(1e-8) / 127
        constants[f"{name}_int8"] = np.round(weights / scale).astype(np.int8)
        constants[f"{name}_scale"] = scale
        body += f"{name}_wide = Cast<to = 1>({name}_int8) {name} = Mul({name}_wide, {name}_scale)\n"
    body += _PIECES + _EMBEDDING
    body += "".join(_LAYER.format(n=n, next=n + 1, width=WIDTH) for n in range(LAYERS))
    model = _assemble("float[B, T, 5] output", body + _SCORES.format(n=LAYERS), constants)
    lookup = next(node for node in model.graph.node if node.op_type == "LabelEncoder")
    lookup.attribute.append(helper.make_attribute("keys_int64s", keys.tolist()))
    lookup.attribute.append(helper.make_attribute("values_int64s", range(1, len(keys) + 1)))
    metadata = {
        "lang_code": language,
        "config": {"feat_funcs": FEATURES, "max_seqlen": 1000},
        "vocab": {"_unit2id": alphabet.units, "_id2unit": alphabet.characters},
        "lexicon": None,
    }
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    model.model_version = _FORMAT_VERSION
    onnx.checker.check_model(model)
    return model.SerializeToString()


def _piece_constants(alphabet: Alphabet) -> dict[str, np.ndarray]:
    used = [[fact in (*facts, "constant") for facts in _KEYS.values()] for fact in _FACTS]
    constants = {
        "kinds": alphabet.kinds,
        "stands_alone": alphabet.stands_alone,
        "folded": alphabet.folded,
        "multipliers": np.random.default_rng(0).integers(2**32, size=np.shape(used)) * used,
        "head_steps": range(_HEAD),
        "tail_steps": range(_TAIL),
        "long": _LONG,
        "space": SPACE,
        "other": SPACE + 1,
        "pad_right": [0, 0, 0, 1],
        "axis": 1,
        "zero": [0],
        "one": [1],
        "two": [2],
        "far": [2**62],
    }
    return {name: np.array(value) for name, value in constants.items()}


def _assemble(outputs: str, body: str, constants: dict[str, np.ndarray]) -> onnx.ModelProto:
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 18, "ai.onnx.ml": 2, "local": 1]>
        segmenter (int64[B, T] units, float[B, T, {len(FEATURES)}] features) => ({outputs}) {{
            {body}
        }}
        {_READ}
    """)
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in constants.items())
    return model
