"""`SFTTrainer`'s preparation of conversations. It prints the CPU-seconds of that step alone."""

import sys
import time

import datasets
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from trl import SFTConfig, SFTTrainer

name, source, scratch = sys.argv[1:]
dataset = datasets.Dataset.from_parquet(source, cache_dir=scratch)
# The weights play no part.
model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(name, num_hidden_layers=1))
tokenizer = AutoTokenizer.from_pretrained(name)
config = SFTConfig(scratch, max_length=None, use_cpu=True, bf16=False, report_to="none")
start = time.process_time()
trainer = SFTTrainer(model, config, train_dataset=dataset, processing_class=tokenizer)
print(time.process_time() - start)
trainer.train_dataset.to_parquet(f"{scratch}/prepared.parquet")
