"""Batched `datasets.map`, with Jinja compiled once and a Hugging Face fast tokenizer."""

import sys
from typing import Any

import datasets
from tokenizers import Tokenizer
from workload import compile_template, load_workload, render

workload = load_workload()
tokenizer = Tokenizer.from_pretrained("google-t5/t5-small")


def prompted(batch: dict[str, list[Any]], template: dict[str, Any]) -> dict[str, list[Any]]:
    compiled = compile_template(template)
    rows = zip(*batch.values(), strict=True)
    examples = [render(compiled, dict(zip(batch, row, strict=True))) for row in rows]
    columns = {name: [example[name] for example in examples] for name in examples[0]}
    for name in ("inputs", "targets"):
        encoded = tokenizer.encode_batch_fast(columns[name], add_special_tokens=name == "targets")
        columns[f"{name}_ids"] = [item.ids for item in encoded]
    return columns


for path in workload["splits"].values():
    dataset = datasets.Dataset.from_parquet(path, cache_dir=sys.argv[1])
    for template in workload["templates"]:
        dataset.map(
            prompted,
            batched=True,
            fn_kwargs={"template": template},
            remove_columns=dataset.column_names,
            new_fingerprint=template["task"][-60:],
        )
