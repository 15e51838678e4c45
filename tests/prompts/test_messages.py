import json
from dataclasses import replace

import pytest

import promptmix
from promptmix.examples.fingerprints import recipe
from promptmix.examples.lazy import LazySplit
from promptmix.prompts.rows import HIDDEN_SEPARATOR
from promptmix.prompts.shapes.messages import MALFORMED, read_conversation
from promptmix.prompts.shapes.turns import MalformedError
from promptmix.system.errors import ExperimentError, PromptmixError

TOML = '[mixtures.train]\ngroups = ["train"]\n[datasets.chat]\nshape = "messages"\n'
RAIN = {"name": "rain", "arguments": {"days": 2}}
CALL = {"type": "function", "function": RAIN}


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


ASK, ANSWER, SYSTEM = turn("user", "Wet?"), turn("assistant", "Yes."), turn("system", "Be brief.")


def read(*turns, **columns):
    return read_conversation({"messages": list(turns), **columns})


@pytest.mark.parametrize(
    "written",
    [
        turn("assistant", None, tool_calls=[CALL], name=None),
        turn("assistant", "", tool_calls=[{"function": RAIN | {"arguments": '{"days": 2}'}}]),
        turn("assistant", "", tool_calls=json.dumps([RAIN])),
        turn("assistant", None, function_call=RAIN),
        turn("assistant", [{"type": "tool_call", "value": json.dumps(RAIN)}]),
        {"from": "function_call", "value": json.dumps(RAIN)},
    ],
)
def test_each_form_of_a_call_gives_the_same_turn(written):
    assert read(ASK, written)[0].turns == [ASK, turn("assistant", "", tool_calls=[CALL])]


def test_sharegpt_with_a_system_column_and_tools():
    said = [("human", "Wet?"), ("gpt", "Wait."), ("function_call", json.dumps(RAIN))]
    said += [("observation", "3 mm"), ("gpt", "Yes.")]
    turns = [{"from": role, "value": text} for role, text in said]

    found, ignored = read_conversation(
        {"conversations": turns, "system": "Be brief.", "tools": '[{"name": "rain"}]'}
    )

    called = turn("assistant", "Wait.", tool_calls=[CALL])
    assert found.turns == [SYSTEM, ASK, called, turn("tool", "3 mm"), ANSWER]
    assert found.tools == [{"type": "function", "function": {"name": "rain"}}]
    assert not ignored


def test_parts_reasoning_and_ids_are_kept():
    parts = [{"type": "reasoning", "value": "Hm."}, {"type": "text", "text": "Ye"}, {"value": "s."}]
    call = turn("assistant", "", tool_calls=[CALL | {"id": "7"}])
    result = turn("tool", "", tool_call_id="7")

    found, _ = read(ASK, call, result, turn("assistant", parts), tools="[]")

    assert found.turns == [ASK, call, result, ANSWER | {"reasoning_content": "Hm."}]
    assert found.tools is None


def test_what_is_ignored_is_named():
    found, ignored = read(SYSTEM, ASK, ANSWER, ASK, system="Other.")
    assert found.turns == [SYSTEM, ASK, ANSWER]
    assert ignored == {"turns_after_answer", "system_column"}


BROKEN = {
    "no_turns": [[], None, "Wet?"],
    "bad_turn": [["Wet?", "Yes."], [{"content": "Wet?"}], [ASK, ANSWER | {"raw": b"x"}]],
    "unknown_role": [[turn("narrator", "Once."), ANSWER]],
    "not_text": [[turn("user", [{"type": "image"}]), ANSWER], [ASK, turn("assistant", 4)]],
    "no_answer": [[SYSTEM, ASK]],
    "empty_answer": [[ASK, turn("assistant", " \n")], [ASK, turn("assistant", None)]],
    "empty_turn": [[turn("user", ""), ANSWER]],
    "no_question": [[ANSWER], [ANSWER, ANSWER, ASK]],
    "misplaced_part": [[ASK | {"tool_calls": [CALL]}, ANSWER]],
    "bad_tool_call": [
        [ASK, ANSWER | {"tool_calls": [RAIN | {"arguments": text}]}]
        for text in ("{", "[1]", r'{"a": "\ud83d"}', "[" * 100_000)
    ],
}


BROKEN_ROWS = {
    "bad_tools": [{"messages": [ASK, ANSWER], "tools": tools} for tools in ("rain", "[1]", RAIN)],
    "bad_template_kwargs": [{"messages": [ASK, ANSWER], "chat_template_kwargs": "low"}],
    "no_input": [{"prompt": prompt, "completion": "Yes."} for prompt in (None, [], " ")],
    "no_target": [{"prompt": [ASK], "completion": answer} for answer in (None, [], " ")],
    "field_not_text": [{"prompt": [ASK], "completion": ["Yes."]}],
}


@pytest.mark.parametrize("reason", MALFORMED)
def test_each_malformed_conversation_has_its_reason(reason):
    for row in BROKEN_ROWS.get(reason) or [{"messages": turns} for turns in BROKEN[reason]]:
        with pytest.raises(MalformedError, match=reason):
            read_conversation(row)


@pytest.fixture
def chat(write_experiment):
    def write(conversations, toml=TOML, column="messages"):
        rows = {"chat": [{column: turns} for turns in conversations], "sums": [{"n": 1}]}
        templates = {"sums": [{"name": "twice", "jinja": "{{ n }} ||| {{ n }}{{ n }}"}]}
        return write_experiment(toml=toml, rows=rows, templates=templates)

    return write


def test_text_stays_as_written_beside_templated_tasks(chat):
    text = f" {{{{name}}}} ||| {HIDDEN_SEPARATOR}\r\n" + "long " * 1000
    sheet = chat([[turn("user", text), turn("assistant", [{"text": text}])], [SYSTEM, ASK, ANSWER]])

    examples = promptmix.stream("train", sheet, epochs=1)

    assert {(e["task"], e["inputs_pretokenized"], e["targets_pretokenized"]) for e in examples} == {
        ("chat_messages", text, text),
        ("chat_messages", "System: Be brief.\nUser: Wet?\nAssistant:", "Yes."),
        ("sums_twice", "1", "11"),
    }


def test_a_call_has_no_arguments_of_other_rows(chat):
    calls = [RAIN, {"name": "tip", "arguments": {"days": 1.5, "euros": 1}}]
    sheet = chat([[ASK, turn("assistant", "", tool_calls=[call])] for call in calls])

    split = LazySplit(promptmix.load(sheet).tasks["chat_messages"], "train")

    assert [c.plain_answer() for c in split.conversations([0, 1])] == list(map(json.dumps, calls))


@pytest.mark.parametrize("stored", [False, True])
def test_the_stream_warns_once_of_what_it_loses(chat, cli, caplog, stored):
    sheet = chat(
        [[ASK, ANSWER], [ASK], [ASK, ANSWER, ASK], [ANSWER], [ASK, ANSWER | {"x": stored}]]
    )
    if stored:
        assert cli("prepare", "chat_messages", "-e", sheet).status == 0
        caplog.clear()

    rows = [example["row"] for example in promptmix.stream("chat_messages", sheet, epochs=2)]

    assert sorted(rows) == [0, 0, 2, 2, 4, 4]
    dropped, ignored = caplog.messages
    assert "2 of its 5 conversations as malformed (no_answer, no_question), first row 1" in dropped
    assert "1 of 3 conversations: Turns after the assistant's last" in ignored


def test_a_missing_column_is_named_at_the_setting(chat):
    with pytest.raises(PromptmixError, match="toml:6: the shape 'messages' reads the column 'mess"):
        next(promptmix.stream("chat_messages", chat([[ASK, ANSWER]], column="dialog")))


def test_the_shape_is_in_the_recipe(chat):
    task = promptmix.load(chat([[ASK, ANSWER]])).tasks["chat_messages"]
    assert recipe(task) != recipe(replace(task, prompt=replace(task.prompt, shape="")))


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        (TOML.replace('"messages"', '"chat"'), "toml:6: unknown shape 'chat'. Choose from"),
        (TOML + 'group = "x"', "toml:7: group has no effect"),
    ],
)
def test_wrong_settings_are_refused(chat, toml, message):
    with pytest.raises(ExperimentError, match=message):
        promptmix.load(chat([], toml))


@pytest.mark.parametrize("key", ["thinking", "reasoning"])
def test_other_words_for_the_assistant_its_text_and_its_reasoning(key):
    answer = turn("chatgpt", [{"type": "output_text", "text": "Yes."}], **{key: "Hm."})
    conversation, _ = read_conversation({"messages": [turn("user", "So?"), answer]})
    expected = turn("assistant", "Yes.", reasoning_content="Hm.")
    assert expected.items() <= conversation.turns[-1].items()


def test_rows_past_the_end_are_named(chat):
    task = promptmix.load(chat([[]])).tasks["chat_messages"]
    with pytest.raises(IndexError, match="has rows 0 to 0 only"):
        LazySplit(task, "train").of_rows(range(5))
