"""Greedy answers to GSM8K's questions, against lm-evaluation-harness on the same prompts.

The time is that of tokenising and generating on one thread, after a warm-up, without loading.
"""

import argparse
import json
import sys
import time

from measure import measure, real_datasets

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"


def ours(name: str, new_tokens: int):
    from promptmix.examples.kinds.causal import CausalFormat
    from promptmix.models.backend import ModelOptions, Query, Stop
    from promptmix.models.loading import load_model
    from promptmix.prompts.conversation import Conversation
    from promptmix.vocabulary import ModelSpec

    encoder = CausalFormat(ModelSpec(name, "chat")).encoder
    model = load_model(name, ModelOptions(device="cpu"))

    def answer(questions):
        contexts = (encoder.encode(Conversation.of_pair(text, "a")).context for text in questions)
        queries = [Query(tuple(ids.tolist()), new_tokens) for ids in contexts]
        answers = model.generate(queries, Stop(encoder.end_ids), lambda count: None)
        return [encoder.tokenizer.decode(each.ids) for each in answers]

    return answer


def harness(name: str, new_tokens: int, batch_size: int):
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    model = HFLM(name, device="cpu", dtype="float32", batch_size=batch_size)
    settings = {"until": [], "max_gen_toks": new_tokens, "do_sample": False}

    def answer(questions):
        prompts = (model.apply_chat_template([{"role": "user", "content": x}]) for x in questions)
        asked = [Instance("generate_until", {}, (x, settings), n) for n, x in enumerate(prompts)]
        return model.generate_until(asked, disable_tqdm=True)

    return answer


def run_one(given: argparse.Namespace) -> None:
    import torch

    torch.set_num_threads(1)
    lines = (real_datasets().parent / "files/gsm8k_train.tsv").read_text().splitlines()
    questions = [line.partition("\t")[0] for line in lines[: given.limit]]
    settings = given.model, given.max_new_tokens
    answer = harness(*settings, given.only) if given.only else ours(*settings)
    answer(["Say hello."])
    start = time.process_time()
    answers = [text.strip() for text in answer(questions)]
    print(json.dumps([time.process_time() - start, answers]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=CHAT, help="a chat model")
    parser.add_argument("--harness-python", help="an interpreter that has lm-eval installed")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[8, 32], help="the harness's")
    parser.add_argument("--limit", type=int, default=32, help="the number of questions")
    parser.add_argument("--max-new-tokens", type=int, default=256)
    parser.add_argument("--only", type=int, help=argparse.SUPPRESS)  # 0 is promptmix.
    if (given := parser.parse_args()).only is not None:
        return run_one(given)

    def run(python: str, size: int):
        output = measure([python, __file__, *sys.argv[1:], "--only", size]).output
        return json.loads(output.splitlines()[-1])

    seconds, answers = run(sys.executable, 0)
    print(f"promptmix: {len(answers)} answers, {seconds:.1f} s of CPU on one thread", flush=True)
    for size in given.batch_sizes if given.harness_python else ():
        taken, theirs = run(given.harness_python, size)
        differing = sum(a != b for a, b in zip(answers, theirs, strict=True))
        print(
            f"lm-evaluation-harness, batches of {size}: {taken:.1f} s, {taken / seconds:.2f} times "
            f"as long; {differing} answers differ",
            flush=True,
        )
    return None


if __name__ == "__main__":
    main()
