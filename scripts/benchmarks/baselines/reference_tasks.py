"""Registers tasks in the manner of t-zero, for `seqio_cache_tasks --module_import`.

`datasets.map` compiles the template for every row, a generator feeds TensorFlow, and seqio
tokenises.
"""

import functools
import os
from typing import Any

import datasets
import seqio
import tensorflow as tf
from workload import compile_template, load_workload, render

workload = load_workload()
vocabulary = seqio.SentencePieceVocabulary(workload["model"], extra_ids=100)


def read(split: str, shuffle_files: bool, seed: int | None = None, *, template: Any) -> Any:
    rows = datasets.Dataset.from_parquet(workload["splits"][split], cache_dir=os.environ["SCRATCH"])
    examples = rows.map(
        lambda row: render(compile_template(template), dict(row)),
        remove_columns=rows.column_names,
        keep_in_memory=True,
    ).filter(lambda example: bool(example["inputs"]))
    signature = {
        name: tf.TensorSpec([None] if name == "answer_choices" else [], tf.string)
        for name in examples.column_names
    }
    return tf.data.Dataset.from_generator(examples.__iter__, output_signature=signature)


for entry in workload["templates"]:
    seqio.TaskRegistry.add(
        entry["task"],
        seqio.FunctionDataSource(functools.partial(read, template=entry), list(workload["splits"])),
        output_features={
            "inputs": seqio.Feature(vocabulary, add_eos=False),
            "targets": seqio.Feature(vocabulary, add_eos=True),
        },
        preprocessors=[
            seqio.preprocessors.tokenize,
            seqio.preprocessors.append_eos,
            seqio.CacheDatasetPlaceholder(),
        ],
    )
