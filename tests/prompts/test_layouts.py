"""The layouts of public datasets, from file to turns. The rows are model-written."""

import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import promptmix
from promptmix.authoring.starter.writer import write_starter
from promptmix.examples.lazy import LazySplit
from promptmix.prompts.proof.conversations import plain_conversations
from promptmix.prompts.shapes.messages import read_conversation


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def shared_gpt(*turns):
    return [{"from": role, "value": text} for role, text in turns]


ASK, ANSWER, SYSTEM = (
    turn("user", "Tide?"),
    turn("assistant", "At six."),
    turn("system", "Be brief."),
)
EARLIER = [turn("user", "Hi."), turn("assistant", "Hello.")]
CONTEXT = [EARLIER[0], EARLIER[1] | {"weight": 0}]
PORT = {"port": {"type": "string"}}
TIDE = {"name": "tide", "parameters": {"type": "object", "properties": PORT}}
TOOLS = [{"type": "function", "function": TIDE}]
BREST, CORK = ({"name": "tide", "arguments": {"port": port}} for port in ("Brest", "Cork"))
HERMES = (
    "You are a function calling AI model. You are provided with function signatures within <tools> "
    f"</tools> XML tags. Be brief.\n<tools>\n{TOOLS}\n</tools>\nFor each function call return a "
    "json object in <tool_call> </tool_call> tags:\n<tool_call>\n{'name': <name>}\n</tool_call>\n"
)


def calling(*calls, text=""):
    return turn("assistant", text, tool_calls=[{"type": "function", "function": c} for c in calls])


def tagged(tag, *values):
    return "\n".join(f"<{tag}>\n{value}\n</{tag}>" for value in values)


@pytest.fixture
def opened(tmp_path, monkeypatch, sample_vocabulary):
    """The split that `init` makes of a file, or of some rows."""
    monkeypatch.setenv("PROMPTMIX_VOCABULARY", str(sample_vocabulary))

    def opened(data):
        if isinstance(data, list):
            (tmp_path / "d.jsonl").write_text("".join(json.dumps(row) + "\n" for row in data))
            data = tmp_path / "d.jsonl"
        starter = write_starter(data, tmp_path / f"from-{data.name}")
        [task] = promptmix.load(starter.sheet).tasks.values()
        return LazySplit(task, "train")

    return opened


def everything(split):
    return split.conversations(split.kept.rows(np.arange(len(split.kept))).tolist())


LAYOUTS = {
    "bare list": ([ASK, ANSWER], [ASK, ANSWER]),
    "any column": ({"dialog": [ASK, ANSWER]}, [ASK, ANSWER]),
    "turns in both": ({"prompt": [*EARLIER, ASK], "completion": [ANSWER]}, [*CONTEXT, ASK, ANSWER]),
    "turns as JSON": ({"question": json.dumps([ASK]), "answer": "At six."}, [ASK, ANSWER]),
    "turns, then text": ({"messages": [ASK], "response": "At six."}, [ASK, ANSWER]),
    "whole, beside a copy": (
        {"messages": [ASK, ANSWER], "prompt": "x", "answer": "6"},
        [ASK, ANSWER],
    ),
    "LlamaFactory": (
        {"instruction": "Tide?", "input": "", "output": "At six."}
        | {"system": "Be brief.", "history": [["Hi.", "Hello."]]},
        [SYSTEM, *CONTEXT, ASK, ANSWER],
    ),
    "Dolly": (
        {"instruction": "Tide?", "context": "In Brest.", "response": "At six.", "category": "qa"},
        [turn("user", "Tide?\n\nIn Brest."), ANSWER],
    ),
    "context in the prompt": (
        {"prompt": "Tide?", "context": "Tide", "completion": "At six."},
        [ASK, ANSWER],
    ),
    "context as turns": (
        {"prompt": "Tide?", "context": EARLIER, "completion": "At six."},
        [*CONTEXT, ASK, ANSWER],
    ),
    "OpenOrca": (
        {"id": "t0.1", "system_prompt": "Be brief.", "question": "Tide?", "response": "At six."},
        [SYSTEM, ASK, ANSWER],
    ),
    "Nemotron": (
        {"input": [ASK], "output": "At six.", "system_prompt": "Be brief.", "reasoning": "off"},
        [SYSTEM, ASK, ANSWER],
    ),
    "preference as text": (
        {"system": "Be brief.", "question": "Tide?", "chosen": "At six.", "rejected": "No."},
        [SYSTEM, ASK, ANSWER],
    ),
    "preference in ShareGPT": (
        {"conversations": shared_gpt(("human", "Hi."), ("gpt", "Hello."), ("human", "Tide?"))}
        | dict(
            zip(["chosen", "rejected"], shared_gpt(("gpt", "At six."), ("gpt", "No.")), strict=True)
        ),
        [*CONTEXT, ASK, ANSWER],
    ),
    "UltraFeedback": (
        {"prompt": "Hi.", "rejected": [*EARLIER, ASK, turn("assistant", "No.")]}
        | {name: [*EARLIER, ASK, ANSWER] for name in ("chosen", "messages")},
        [*CONTEXT, ASK, ANSWER],
    ),
}
RESULTS = [turn("tool", "6"), turn("tool", "7")]
WITH_TOOLS = {
    "functions": (
        {"messages": [ASK, turn("assistant", None, function_call=BREST)], "functions": [TIDE]},
        [ASK, calling(BREST)],
    ),
    "xLAM": (
        {"query": "Tide?", "answers": json.dumps([BREST, CORK])}
        | {"tools": json.dumps([{"name": "tide", "parameters": PORT}])},
        [ASK, calling(BREST, CORK)],
    ),
    "ms-swift": (
        {
            "messages": [
                *(ASK, turn("tool_call", json.dumps(BREST)), turn("tool_call", json.dumps(CORK))),
                *(turn("tool_response", "6"), turn("tool_response", "7"), ANSWER),
            ],
            "tools": json.dumps(TOOLS),
        },
        [ASK, calling(BREST, CORK), *RESULTS, ANSWER],
    ),
    "Hermes": (
        {
            "conversations": shared_gpt(
                *(("system", HERMES), ("human", "Tide?")),
                ("gpt", "Wait.\n" + tagged("tool_call", json.dumps(BREST), CORK)),
                *(("tool", tagged("tool_response", 6, 7)), ("gpt", "At six.")),
            ),
            "tools": json.dumps(TOOLS),
        },
        [
            turn("system", "You are a function calling AI model. Be brief."),
            *(ASK, calling(BREST, CORK, text="Wait."), *RESULTS, ANSWER),
        ],
    ),
    "Nemotron's metadata": (
        {"messages": [ASK, calling(BREST)], "metadata": json.dumps({"tools": TOOLS})},
        [ASK, calling(BREST)],
    ),
    "SmolTalk2": (
        {
            "messages": [ASK, turn("assistant", tagged("tool_call", BREST))],
            "chat_template_kwargs": {"custom_instructions": "Be brief.", "python_tools": []}
            | {"xml_tools": [tagged("tools", TOOLS)], "enable_thinking": False},
        },
        [SYSTEM, ASK, calling(BREST)],
    ),
}


@pytest.mark.parametrize("name", LAYOUTS | WITH_TOOLS)
def test_a_layout_gives_its_turns(opened, name):
    row, expected = (LAYOUTS | WITH_TOOLS)[name]
    [found] = everything(opened([row]))

    assert (found.turns, found.tools) == (expected, TOOLS if name in WITH_TOOLS else None)
    assert found.template_kwargs == ({"enable_thinking": False} if name == "SmolTalk2" else None)
    assert found.rejected == ([turn("assistant", "No.")] if "rejected" in row else None)


@pytest.mark.parametrize(
    "text", ["<tool_call>{broken</tool_call>", tagged("tool_call", BREST) + " is the syntax."]
)
def test_tags_that_are_no_call_stay_text(text):
    found, _ = read_conversation({"messages": [ASK, turn("assistant", text)], "tools": TOOLS})
    assert found.turns[-1] == turn("assistant", text)


@pytest.mark.parametrize(
    "turns",
    [
        [SYSTEM, EARLIER[1], ASK, ANSWER],
        [SYSTEM, ANSWER],
        [EARLIER[0], ASK, ANSWER],
        [ASK, turn("assistant", "Wait."), calling(BREST), RESULTS[0], ANSWER],
        [ASK, SYSTEM, RESULTS[0], ANSWER],
    ],
)
def test_the_order_of_turns_drops_no_conversation(turns):
    assert read_conversation({"messages": turns})[0].turns == turns


OFF = [{key: off} for key in ("weight", "loss_weight", "loss_mask") for off in (0, 0.0, "0")]
OFF += [{"loss": False}, {"train": "false"}, {"trainable": False}, {"masked": True}]


@pytest.mark.parametrize("mark", OFF, ids=str)
def test_every_flag_becomes_a_weight_of_0(mark):
    on = {key: (key == "masked" and "False") or 1 for key in mark}
    turns = [EARLIER[0] | mark, EARLIER[1] | mark, ASK | on, ANSWER | on]
    assert read_conversation({"messages": turns})[0].turns == [*CONTEXT, ASK, ANSWER]


def test_a_marked_answer_is_never_the_target_of_an_encoder_decoder(opened, tmp_path):
    wrong = turn("assistant", "Never.", weight=0)
    split = opened([{"messages": turns} for turns in ([*EARLIER, ASK, wrong], [ASK, wrong])])

    examples = promptmix.stream("train", tmp_path / "from-d.jsonl/experiment.csv", epochs=1)

    assert [(x["inputs_pretokenized"], x["targets_pretokenized"]) for x in examples] == [
        ("Hi.", "Hello.")
    ]
    assert list(split.kept.dropped_by_reason) == ["only_context"]


@pytest.mark.parametrize("weight", [0.5, 2, -1, "high", [0, 1]])
def test_other_weights_are_refused(opened, tmp_path, weight):
    opened([{"messages": [ASK, ANSWER]}, {"messages": [ASK, ANSWER | {"weight": weight}]}])
    with pytest.raises(promptmix.PromptmixError, match=r"row 1 .*an answer has weight = .*0 or 1"):
        list(promptmix.stream("train", tmp_path / "from-d.jsonl/experiment.csv", epochs=1))


@pytest.mark.parametrize("row", [{"messages": [ASK, ANSWER]}, {"prompt": "a", "completion": "b"}])
def test_only_a_false_label_rejects_a_row(opened, row):
    split = opened([row | {"label": label} for label in (True, False, None, "false", 0)])
    assert (
        split.kept.dropped_by_reason["rejected"].tolist() == split.kept.dropped.tolist() == [1, 3]
    )


@pytest.mark.parametrize(
    ("good", "bad"), [("true", "false"), ("TRUE", " False "), ("1", "0"), ("1.0", "0.0")]
)
def test_a_rejected_row_of_a_csv_file_is_never_trained(tmp_path, good, bad):
    (tmp_path / "d.csv").write_text(f"prompt,completion,label\na,Yes,{good}\nb,No,{bad}\n")
    (sheet := tmp_path / "e.csv").write_text("dataset,groups,source\nd,train,d.csv\n")
    (toml := tmp_path / "e.toml").write_text(settings := '[datasets.d]\nshape = "pairs"\n')

    def targets():
        examples = promptmix.stream("train", sheet, epochs=1, text_only=True)
        return [each["targets_pretokenized"] for each in examples]

    if "0" in bad:
        with pytest.raises(promptmix.PromptmixError, match=r"(?s)label-may-reject.*where = "):
            targets()
        toml.write_text(f'{settings}where = "label | int == 1"')
    assert targets() == ["Yes"]


def test_a_blank_system_turn_is_no_question(opened):
    split = opened(
        [{"messages": [turn("system", text), ANSWER]} for text in ("Hi.", "", " \n")]
        + [{"messages": [ASK, ANSWER]}] * 2
    )
    assert split.kept.dropped_by_reason["no_question"].tolist() == [1, 2]


def test_parquet_gives_the_turns_of_json_lines(opened, tmp_path):
    add = {"name": "add", "arguments": {"a": 2, "b": 0.5}}
    half = {"name": "add", "arguments": {"a": 0.5}}
    sums = {
        "name": "add",
        "parameters": {"type": "object", "properties": {"a": {"type": "integer"}}},
    }
    rows = [
        {"messages": [ASK, calling(BREST)], "tools": TOOLS},
        {"messages": [ASK, calling(add, half)], "tools": [{"type": "function", "function": sums}]},
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "d.parquet")

    from_parquet, from_lines = (everything(opened(x)) for x in (tmp_path / "d.parquet", rows))

    assert [x.to_json() for x in from_parquet] == [x.to_json() for x in from_lines]
    assert from_lines[1].turns[-1] == calling(add, half)


@pytest.mark.parametrize(("name", "kept"), [("dpo_en_demo.json", 30), ("kto_en_demo.json", 19)])
def test_real_files_train_only_what_they_accept(opened, shared, name, kept):
    rows = json.loads((shared / "data/files" / name).read_text())
    good = [row["chosen"]["value"] for row in rows if "chosen" in row]
    good += [row["messages"][-1]["content"] for row in rows if row.get("label")]

    assert [x.plain_answer() for x in everything(opened(shared / "data/files" / name))] == good
    assert len(good) == kept


def test_the_manuals_recipes_give_conversations(opened, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/reference/conversations.md").read_text()
    names = {}
    exec(re.search(r"(?s)```python\n(.*?)```", page)[1], names)
    replies = [
        {"role": "assistant", "text": x, "rank": n, "replies": []}
        for n, x in ((1, "No."), (0, "At six."))
    ]

    rows = [
        names["best_path"]({"role": "prompter", "text": "Tide?", "replies": replies}),
        names["split_transcript"]("\n\nHuman: Tide?\n\nAssistant: At six."),
        names["split_transcript"]("### Human: Tide?### Assistant: At six."),
    ]

    assert [x.turns for x in everything(opened(rows))] == [[ASK, ANSWER]] * 3


ROLES = st.sampled_from(["user", "assistant", "system", "human", "gpt", "tool", "User", None])
TEXTS = st.sampled_from(["a", "a", "a", "b c", "", " \u2003\n", None])
ODD = st.lists(st.tuples(ROLES, TEXTS), max_size=4)
USUAL = st.builds(
    lambda system, count, text: [("system", "s")] * system + [("user", "q"), ("gpt", text)] * count,
    *(st.integers(0, 2), st.integers(0, 2), TEXTS),
)


@given(st.lists(USUAL | ODD | st.none(), min_size=1), st.integers(0, 2))
def test_the_proof_vouches_for_exactly_the_plain_conversations(written, start):
    rows = [each and [turn(*pair) for pair in each] for each in written]
    kind = pa.list_(pa.struct({"role": pa.string(), "content": pa.string()}))
    table = pa.table({"messages": pa.chunked_array([rows[:2], rows[2:]], kind)})

    class Rows:
        columns = table.column_names
        read = staticmethod(lambda start, stop, _: table[start:stop])

    proven = plain_conversations(Rows, range(start, len(rows)))

    for row, is_proven in zip(rows[start:], proven, strict=True):
        roles = "".join(f"{x['role']}," if (x["content"] or "").strip() else "!" for x in row or ())
        assert is_proven == bool(re.fullmatch("(system,)?((user|human),(assistant|gpt),)+", roles))
        if is_proven:
            found, ignored = read_conversation({"messages": row})
            assert (len(found.turns), ignored) == (len(row), set())


@pytest.mark.parametrize(
    ("row", "is_as_before"),
    [
        ({"messages": [SYSTEM, ASK, ANSWER]}, True),
        ({"instruction": "Tide?", "input": "", "output": "At six."}, True),
        ({"prompt": "Tide?", "completion": "At six.", "label": 0}, True),
        ({"messages": [*CONTEXT, ASK, ANSWER]}, False),
        ({"messages": [ASK, ASK, ANSWER]}, False),
        ({"prompt": "Tide?", "completion": "At six.", "label": True}, False),
        ({"instruction": "Tide?", "output": "At six.", "system": "Be brief."}, False),
    ],
)
def test_what_was_stored_is_outdated_only_if_more_may_be_read(opened, row, is_as_before):
    split = opened([row])
    assert (split.data_fingerprint == split.rows.fingerprint) == is_as_before


# What 0.3.0 saved after four examples, and the rows that it gave next.
OLD_STATE = {
    "format": 1,
    "position": 4,
    "fingerprint": "06c732ba517eeb513d2242405a166891",
    "settings": {"split": "train", "seed": 0, "epochs": None},
    "tasks": {
        "d_messages": {
            "template": "1b43ae0add8c16d2004e07d036940737",
            "seed": "5c5090f781da6fa3bc89460f08d75039",
            "settings": "0beea34f5a7393babad71512a32129ad",
            "data": "56d427e3585be264392a56240ea89c34",
            "share": 281474976710656,
        }
    },
}
OLD_ROWS = [4, 0, 5]


def test_an_earlier_releases_state_of_such_conversations_resumes(write_experiment):
    rows = {"d": [{"messages": [ASK, calling(BREST)], "tools": TOOLS, "n": n} for n in range(9)]}
    sheet = write_experiment(None, '[datasets.d]\nshape = "messages"', {}, rows)
    stream = promptmix.stream("train", sheet, text_only=True)

    stream.load_state_dict(OLD_STATE)

    assert [next(stream)["row"] for _ in range(3)] == OLD_ROWS


def test_a_column_that_only_where_reads_is_no_part_of_the_conversation(write_experiment):
    rows = {"d": [{"messages": [ASK, ANSWER], "rejected": x} for x in (False, True)]}
    sheet = write_experiment(
        None, '[datasets.d]\nshape = "messages"\nwhere = "not rejected"', {}, rows
    )
    [found] = everything(LazySplit(promptmix.load(sheet).tasks["d_messages"], "train"))
    assert found.turns == [ASK, ANSWER]


@pytest.mark.slow
def test_a_seqio_task_has_no_marked_answer_as_its_target(write_experiment, seqio):
    wrong = turn("assistant", "Never.", masked=True)
    rows = {"d": [{"messages": turns} for turns in ([*EARLIER, ASK, wrong], [ASK, wrong])]}
    promptmix.register(write_experiment(None, '[datasets.d]\nshape = "messages"', {}, rows))

    examples = seqio.get_mixture_or_task("d_messages").get_dataset(None, "train", shuffle=False)

    assert [x["targets_pretokenized"] for x in examples.as_numpy_iterator()] == [b"Hello."]
