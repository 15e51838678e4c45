"""The rule for a conversation's tokens, as a check of examples against `apply_chat_template`."""

import random
import re
from itertools import count

from ..examples.chat_models import call, result, tool, turn
from .model import NO_LOSS

EMPTY_BLOCK = re.compile(r"(<think>\s*)?</think>\s*|<\|channel>thought\s*<channel\|>")
OPEN_BLOCK = re.compile(r"<think>\s*\Z")
# Every drawn text has its own mark.
MARK = re.compile(r"#\d+#")
# By the start of a template's name: the tokens at which its model stops.
STOPS = {
    "cohere": "<|END_OF_TURN_TOKEN|>",
    "deepseek": "<｜end▁of▁sentence｜>",  # noqa: RUF001
    ("gemma4", "diffusion"): ("<turn|>", "<|tool_response>"),
    "gemma": "<end_of_turn>",
    "glm": ("<|user|>", "<|observation|>"),
    "gptoss": ("<|return|>", "<|call|>"),
    "inkling": "<|content_model_end_sampling|>",
    "laguna": "</assistant>",
    "llama": "<|eot_id|>",
    ("mistral", "olmo"): "</s>",
    "muse": "<|eot|>",
    ("phi3", "phi4_mini"): "<|end|>",
    "smolvlm": "<end_of_utterance>",
    "": "<|im_end|>",
}
_WORDS = ["the", "cat", "What is 12?", "user", "assistant", "a\n\nb", "(a)", 'é"\\', "{0}", "<b>"]


def draw_conversation(seed, odd_order=False):
    """A row with turns, tools, reasoning and flags. Its last turn is a trained answer."""
    rng, marks = random.Random(seed), count()
    reasons, calls, flags, spaces = (rng.random() < 0.4 for _ in range(4))

    def text():
        edges = rng.choices(["", "", "\n", " "] if spaces else [""], k=2)
        return " ".join([f"x#{next(marks)}#", *rng.choices(_WORDS, k=2)]).join(edges)

    def answer(content, **more):
        if reasons and rng.random() < 0.6:
            if content and rng.random() < 0.3:
                content = f"<think>\n{text().strip()}\n</think>\n\n{content.strip()}"
            else:
                more["reasoning_content"] = text()
        return turn(
            "assistant", content, **more, **{"weight": 0} if flags and rng.random() < 0.4 else {}
        )

    turns = [turn("system", text())] if rng.random() < 0.3 else []
    for _ in range(rng.randint(1, 3)):
        if odd_order:
            role = rng.choice(["system", "user", "assistant", "tool"])
            turns += [answer(text()) if role == "assistant" else turn(role, text())] * bool(
                turns or role == "user"
            )
        turns.append(turn("user", text()))
        while calls and rng.random() < 0.5:
            made = [
                call(city=f"#{next(marks)}#") | {"id": f"c{next(marks)}"}
                for _ in range(rng.choice([1, 1, 2]))
            ]
            turns.append(answer(text() if rng.random() < 0.3 else "", tool_calls=made))
            turns += [result(text()) | {"tool_call_id": each["id"]} for each in made]
        turns.append(answer(text()))
    turns[-1].pop("weight", None)
    kwargs = (
        {"chat_template_kwargs": {"enable_thinking": False}}
        if not reasons and rng.random() < 0.3
        else {}
    )
    return {"messages": turns, "tools": [tool()] if calls else None, **kwargs}


class Rule:
    def __init__(self, name, tokenizer):
        self._tokenizer = tokenizer
        self._stops = next(stops for start, stops in STOPS.items() if name.startswith(start))

    def check_answers(self, row, examples):
        """Whatever the template needs: each answer is trained once and stops, after its history."""
        decode, trained = self._tokenizer.decode, []
        for context, own in (each for example in examples for each in self._answers_in(example)):
            assert decode(own).endswith(self._stops), decode(own)
            assert MARK.search(decode(own)), decode(context + own)
            trained += MARK.findall(decode(own))
            first = int(MARK.findall(decode(own))[0].strip("#"))
            for earlier in (t for t in row["messages"] if t["role"] in ("system", "user")):
                [mark] = MARK.findall(earlier["content"])
                assert (mark in decode(context)) == (int(mark.strip("#")) < first), (
                    mark,
                    decode(context),
                )
        turns = [t for t in row["messages"] if t["role"] == "assistant" and "weight" not in t]
        assert sorted(trained) == sorted(MARK.findall(str(turns)))

    def check_tokens(self, row, examples):
        """For a row that was not adapted."""
        turns, decode = row["messages"], self._tokenizer.decode
        found = {
            MARK.search(decode(own))[0]: (context, own, example)
            for example in examples
            for context, own in self._answers_in(example)
        }
        earlier = None
        for number, answer in enumerate(turns):
            if answer["role"] != "assistant" or "weight" in answer:
                continue
            [(context, own, example)] = [found[m] for m in MARK.findall(str(answer)) if m in found]
            prompt = self._apply(row, turns[:number], add_generation_prompt=True)
            whole, asked = decode(self._apply(row, turns[: number + 1])), decode(prompt)
            written = decode(context + own)[len(decode(context)) :]
            if context != prompt:
                # Only an empty reasoning block may be missing, and not before the last answer.
                assert own != list(self._answers_in(example))[-1][1]
                assert decode(context) != asked or EMPTY_BLOCK.search(written)
                assert _bare(OPEN_BLOCK.sub("", decode(context))) == _bare(
                    OPEN_BLOCK.sub("", asked)
                )
            elif whole.startswith(asked) and all(m in whole for m in MARK.findall(str(answer))):
                written, rest = _bare(written), _bare(whole[len(asked) :])
                assert rest.startswith(written) or written.startswith(rest)
            # One sequence serves as long as it can.
            if earlier and prompt[: len(earlier[0])] == earlier[0]:
                assert example is earlier[1]
            earlier = context + own, example

    def _answers_in(self, example):
        """For each run of tokens with a loss, up to a stop: the ids before it, and its own."""
        ids, labels, start = example["input_ids"], [*example["labels"], NO_LOSS], 0
        for end, label in enumerate(labels):
            has_stopped = (
                self._tokenizer.decode(ids[end - 1 : end]).endswith(self._stops)
                if start < end
                else False
            )
            if start < end and (label == NO_LOSS or has_stopped):
                yield ids[:start], ids[start:end]
                start = end
            start += label == NO_LOSS

    def _apply(self, row, turns, **more):
        turns = [
            t | {"thinking": t["reasoning_content"]} if "reasoning_content" in t else t
            for t in turns
        ]
        options = {"tools": row["tools"], **row.get("chat_template_kwargs", {}), **more}
        return self._tokenizer.apply_chat_template(turns, **options)["input_ids"]


def _bare(text):
    return EMPTY_BLOCK.sub("", text)
