"""Ranks one workload in one of several ways, and prints the scores and the time taken.

The time is that of tokenising and scoring on one thread, after a warm-up, without loading.
All ways score the same tokens: the harness ends T5's inputs with EOS, so the others do too, and
it leaves EOS off the choices, so it is written into their text. So is the token that ends a
chat turn, except in `harness-chat-as-is`, which does less work and gives other scores.
"""

import functools
import json
import sys
import time
from pathlib import Path

import torch

PAIRS_IN_A_BATCH = 8


def shared_inputs(name):
    from promptmix.vocabulary import ModelSpec, load_tokenizer

    tokenizer = load_tokenizer(ModelSpec(name))

    def ids(text):
        return (*tokenizer.encode(text), tokenizer.eos_id)

    return ask_backend(name, lambda text, choices: (ids(text), tuple(map(ids, choices))))


def shared_chat(name):
    from promptmix.examples.kinds.causal import CausalFormat
    from promptmix.prompts.conversation import Conversation
    from promptmix.vocabulary import ModelSpec

    encoder = CausalFormat(ModelSpec(name, "chat")).encoder

    def encode(text, choices):
        encoded = [encoder.encode(Conversation.of_pair(text, choice)) for choice in choices]
        return tuple(encoded[0].context.tolist()), tuple(tuple(e.answer.tolist()) for e in encoded)

    return ask_backend(name, encode)


def ask_backend(name, encode):
    from promptmix.models.backend import ModelOptions, Query
    from promptmix.models.loading import load_model

    model = load_model(name, ModelOptions(device="cpu"))

    def rank(inputs, choices):
        encoded = map(encode, inputs, choices)
        queries = [Query(context, max(map(len, own)), own) for context, own in encoded]
        return [score for own in model.score(queries, lambda count: None) for score in own]

    return rank


def pairs(name):
    """Every (input, choice) pair through the whole model, in the order of the data."""
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForSeq2SeqLM.from_pretrained(name, dtype="float32")

    @torch.inference_mode()
    def rank(inputs, choices):
        every, scores = each_pair(inputs, choices), []
        for start in range(0, len(every), PAIRS_IN_A_BATCH):
            texts, targets = map(list, zip(*every[start : start + PAIRS_IN_A_BATCH], strict=True))
            batch = tokenizer(texts, text_target=targets, padding=True, return_tensors="pt")
            labels = batch.pop("labels")
            shifted = model.prepare_decoder_input_ids_from_labels(labels)
            logits = model(**batch, decoder_input_ids=shifted, use_cache=False).logits
            each = logits.log_softmax(-1).gather(2, labels[..., None])[..., 0]
            scores += (each * (labels != tokenizer.pad_token_id)).sum(1).tolist()
        return scores

    return rank


def harness(name, batch_size):
    from lm_eval.models.huggingface import HFLM
    from transformers import AutoModelForSeq2SeqLM

    loaded = AutoModelForSeq2SeqLM.from_pretrained(name, dtype="float32")
    head = loaded.lm_head.weight
    model = HFLM(loaded, tokenizer=name, batch_size=int(batch_size), max_length=1024)
    # The harness ties weights, which under transformers 5 overwrites Flan-T5's own output layer.
    loaded.lm_head.weight = head

    return functools.partial(ask_harness, model, model.tokenizer.eos_token)


def harness_chat(name, batch_size, with_end=True):
    """As `lm_eval --apply_chat_template` asks."""
    from lm_eval.models.huggingface import HFLM

    model = HFLM(name, device="cpu", dtype="float32", batch_size=int(batch_size), max_length=1024)

    def rank(inputs, choices):
        contexts = [model.apply_chat_template([{"role": "user", "content": t}]) for t in inputs]
        return ask_harness(model, model.tokenizer.eos_token * with_end, contexts, choices)

    return rank


def ask_harness(model, end, inputs, choices):
    from lm_eval.api.instance import Instance

    queries = [
        Instance("loglikelihood", {}, (text, choice + end), number)
        for number, (text, choice) in enumerate(each_pair(inputs, choices))
    ]
    return [score for score, _ in model.loglikelihood(queries, disable_tqdm=True)]


def each_pair(inputs, choices):
    return [(text, choice) for text, row in zip(inputs, choices, strict=True) for choice in row]


WAYS = {
    "promptmix": shared_inputs,
    "pairs": pairs,
    "harness": harness,
    "promptmix-chat": shared_chat,
    "harness-chat": harness_chat,
    "harness-chat-as-is": functools.partial(harness_chat, with_end=False),
}


def main():
    workload, way, *settings = sys.argv[1:]
    torch.set_num_threads(1)
    rank = WAYS[way](*settings)
    results = {}
    for task, (inputs, choices) in json.loads(Path(workload).read_text()).items():
        rank(inputs[:2], choices[:2])
        start = time.process_time()
        scores = rank(inputs, choices)
        results[task] = {"seconds": time.process_time() - start, "scores": scores}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
