"""What a careful user would write: Jinja compiled once, batched SentencePiece, Parquet out."""

import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import sentencepiece
from workload import compile_template, load_workload, render

workload = load_workload()
tokenizer = sentencepiece.SentencePieceProcessor(workload["model"])
for split, path in workload["splits"].items():
    rows = pq.read_table(path).to_pylist()
    for template in workload["templates"]:
        compiled = compile_template(template)
        examples = [render(compiled, row) for row in rows]
        columns = {name: [example[name] for example in examples] for name in examples[0]}
        for name in ("inputs", "targets"):
            ids = tokenizer.encode(columns[name], add_eos=name == "targets", num_threads=1)
            columns[f"{name}_ids"] = pa.array(ids, pa.list_(pa.int32()))
        pq.write_table(pa.table(columns), Path(sys.argv[1]) / f"{template['task']}.{split}.parquet")
