"""datatrove's MinHash, with its defaults, on FOLDER/rows.jsonl. It needs spacy and xxhash<4.

It prints, for each way to split words, the CPU time of the four stages and the rows removed.
"""

import json
import sys
import tempfile
import time

from datatrove.pipeline.dedup.minhash import (
    MinhashConfig,
    MinhashDedupBuckets,
    MinhashDedupCluster,
    MinhashDedupFilter,
    MinhashDedupSignature,
)
from datatrove.pipeline.readers import JsonlReader
from datatrove.utils.word_tokenizers import WordTokenizer


class AtSpaces(WordTokenizer):
    """Far quicker than the default, which is spaCy."""

    def word_tokenize(self, text):
        return text.split()

    def sent_tokenize(self, text):
        return [text]

    def span_tokenize(self, text):
        return [(0, len(text))]


def run(language):
    config, rows = MinhashConfig(), JsonlReader(sys.argv[1])
    every = {int(document.id) for document in rows.run()}
    with tempfile.TemporaryDirectory() as out:
        signatures = MinhashDedupSignature(f"{out}/signatures", config, language)
        signatures.get_shingles("This loads the tokenizer before the clock starts.")
        start = time.process_time()
        signatures.run(rows.run())
        buckets = MinhashDedupBuckets(f"{out}/signatures", f"{out}/buckets", config=config)
        for rank in range(config.num_buckets):
            buckets.run(None, rank, config.num_buckets)
        MinhashDedupCluster(f"{out}/buckets", f"{out}/removed", config).run()
        kept = {
            int(document.id) for document in MinhashDedupFilter(f"{out}/removed").run(rows.run())
        }
        return time.process_time() - start, sorted(every - kept)


print(json.dumps({"words by spaCy": run("en"), "words at spaces": run(AtSpaces())}))
