"""The real `datasets` and Hub client, against a stand-in for the Hub on loopback."""

import hashlib
import io
import itertools
import json
import multiprocessing
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import promptmix
from promptmix.sources import describe_source
from promptmix.sources.hub.failures import MissingDatasetError
from promptmix.sources.json_columns import python_values
from promptmix.system.errors import SourceError
from promptmix.system.home_cache import read_cached, write_cached

COPY = "refs/convert/parquet"
NOTE_WAITS_AND_LOGS = """
import logging, time
time.waits, time.logs = [], []
time.sleep = time.waits.append
logging.getLogger("promptmix").addFilter(lambda record: time.logs.append(record.getMessage()))
"""
CARD = b"""---
configs:
- config_name: en
  data_files:
  - {split: train, path: en/train-*}
  - {split: val, path: en/val-*}
- config_name: fr
  data_files:
  - {split: train, path: fr/train-*}
dataset_info:
- config_name: en
  features:
  - {name: label, dtype: {class_label: {names: {'0': bad, '1': good}}}}
---
"""


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


def reviews(labels):
    return {
        "README.md": CARD,
        "en/train-0.parquet": parquet(label=labels),
        "en/val-0.parquet": parquet(label=[0]),
        "fr/train-0.parquet": parquet(texte=["oui"]),
    }


def card(*splits, more=""):
    files = "".join(f"  - {{split: {split}, path: {split}-*}}\n" for split in splits)
    return f"---\nconfigs:\n- config_name: default\n  data_files:\n{files}{more}---\n".encode()


CLASSES = "dataset_info:\n  features:\n  - {name: text, dtype: string}\n"
CLASSES += "  - {name: label, dtype: {class_label: {names: {'0': bad, '1': good}}}}\n"
NAMES = "  - {name: cast, struct: [{name: names, dtype: string}]}\n"
TEXT_FILES = {
    "train.csv": b"text,code,day\nNA,007,2024-01-02\nNone,12,2024-01-03\n",
    "train.jsonl": b'{"day": "2024-01-02", "n": 2}\n{"day": "2024-01-03", "n": 2.5}\n',
}
PAIRS = ("train_sft", "test_sft", "train_gen", "test_gen")
REPOSITORIES = {
    **{f"acme/{name[6:]}_text": {"main": {name: text}} for name, text in TEXT_FILES.items()},
    "acme/classes": {
        "main": {
            "README.md": card("train", more=CLASSES),
            "train-0.csv": b"text,label\nNA,good\nb,bad\n",
        }
    },
    "acme/numbers": {
        "main": {
            "README.md": card("train", more=f"{CLASSES}{NAMES}"),
            "train-0.jsonl": b'{"text": "a", "label": 1, "cast": {"names": "b"}}\n',
        }
    },
    "acme/bare": {
        "main": {
            "README.md": card("train", more="  column_names: [word, other]\n"),
            "train-0.csv": b"a,b\nc,d\n",
        }
    },
    "acme/pairs": {
        "main": {"README.md": card(*PAIRS)}
        | {f"{split}-0.parquet": parquet(label=[n]) for n, split in enumerate(PAIRS)}
    },
    "acme/shards": {
        "main": {f"train-{n:02}.parquet": parquet(label=[2 * n, 2 * n + 1]) for n in range(20)}
    },
    "acme/text_shards": {
        "main": {f"train-{n:02}.csv": b"label\n%d\n%d\n" % (2 * n, 2 * n + 1) for n in range(20)}
    },
    "acme/reviews": {"main": reviews([1, 0, 1]), "v1": reviews([0, 0])},
    "acme/json": {
        "main": {"train.parquet": parquet(meta=pa.array(['{"a": 2}', '"yes"'], pa.json_()))}
    },
    "acme/fresh": {"main": reviews([1])},
    "acme/planned": {"main": reviews([1, 0, 1, 1, 0])},
    "acme/fragile": {"main": reviews([1, 1])},
    "acme/gated": {"main": reviews([1])},
    "acme/moved": {"main": reviews([0, 1])},
    "acme/busy": {"main": reviews([1, 0])},
    "acme/squashed": {"main": reviews([1])},
    "acme/emptied": {"main": {"README.md": b"Withdrawn", ".gitattributes": b""}},
    "acme/copy": {"main": reviews([0]), "v1": reviews([0, 1])},
    "acme/renamed": {"main": {"README.md": b"", "train.parquet": parquet(stars=[0, 1])}},
    "acme/script": {"main": {"script.py": b""}},
    "acme/huge": {"main": {"huge.py": b""}, COPY: {"default/partial-train/0000.parquet": b""}},
    "CogComp/trec": {
        "main": {"README.md": b"", "trec.py": b"raise SystemExit"},
        COPY: {
            "default/test/0000.parquet": parquet(coarse_label=[5]),
            "default/test/0001.parquet": parquet(coarse_label=[0]),
            "default/train/0000.parquet": parquet(coarse_label=[1]),
        },
    },
}


def sha(*parts):
    return hashlib.sha1(repr(parts).encode()).hexdigest()


class Hub(BaseHTTPRequestHandler):
    def answer(self):
        self.server.requests.append(self.path)
        if self.server.down:
            return None
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        url = urlsplit(self.path)
        if old := re.fullmatch(r"((?:/api)?/datasets/)old_name(.*)", self.path):
            return self.send(b"", 307, {"Location": f"{old[1]}acme/moved{old[2]}"})
        if "/acme/gated/" in url.path and re.search(r"auth-check|\.py|\.parquet", url.path):
            return self.send(b"", 401, {"X-Error-Code": "GatedRepo"})
        if self.headers["Authorization"] == "Bearer expired":
            headers = {"X-Error-Code": "RepoNotFound", "X-Error-Message": "Token is expired."}
            return self.send(b"", 401, headers)
        if re.search(self.server.refused, url.path) and (status := next(self.server.refusals, 0)):
            return self.send({"error": "Come back later."}, status, self.server.wait)
        route = r"(?:/api)?/datasets/([^/]+/[^/]+)(?:/([\w-]+)/([^/]+)/?(.*))?"
        match = re.fullmatch(route, url.path)
        if not match or match[1] not in REPOSITORIES:
            return self.send(b"", 404, {"X-Error-Code": "RepoNotFound"})
        name, verb, revision, path = (unquote(part or "") for part in match.groups())
        refs = REPOSITORIES[name]
        ref = next((ref for ref in refs if (revision or "main") in (ref, sha(name, ref))), None)
        if ref is None:
            return self.send(b"", 404, {"X-Error-Code": "RevisionNotFound"})
        files, headers = refs[ref], {"X-Repo-Commit": sha(name, ref)}
        entries = {str(Path(file).parent): {"type": "directory", "oid": "0"} for file in files}
        entries.pop(".", None)
        entries |= {
            file: {"type": "file", "oid": sha(data), "size": len(data)}
            for file, data in files.items()
        }
        if verb in ("", "revision"):
            siblings = [{"rfilename": file} for file in files]
            gated = name == "acme/gated" and "manual"
            return self.send(
                {"id": name, "sha": sha(name, ref), "siblings": siblings, "gated": gated}
            )
        if verb == "paths-info":
            wanted = parse_qs(body)["paths"]
            return self.send(
                [{"path": each, **entries[each]} for each in wanted if each in entries]
            )
        if verb == "tree":
            inside = [each for each in entries if Path(each).parent == Path(path)]
            if "recursive=true" in url.query.lower():
                inside = [each for each in entries if Path(path) in Path(each).parents]
            return self.send([{"path": each, **entries[each]} for each in inside])
        if path in files:
            return self.send(files[path], 200, headers | {"ETag": f'"{sha(files[path])}"'})
        return self.send(b"", 404, headers | {"X-Error-Code": "EntryNotFound"})

    do_GET = do_HEAD = do_POST = answer

    def send(self, body, status=200, headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """The stand-in. `hub.run` calls in another process, as the client reads settings on import."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.requests, server.down, server.refusals = [], False, iter(())
    server.refused, server.wait = "^/api/", {"RateLimit": '"api";r=0;t=55'}
    threading.Thread(target=server.serve_forever, daemon=True).start()
    folder = tmp_path_factory.mktemp("hub")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with pytest.MonkeyPatch.context() as patch:
            for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
                patch.delenv(name)
            patch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
            patch.setenv("HF_HOME", str(folder / "hf"))
            patch.setenv("HF_UPDATE_DOWNLOAD_COUNTS", "0")  # the one call to another host
            patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
            patch.setenv("no_proxy", "127.0.0.1")
            patch.setenv("PROMPTMIX_HOME", str(folder / "home"))
            server.environment = dict(os.environ)
            pool.submit(exec, NOTE_WAITS_AND_LOGS, {}).result()
        server.run = lambda *call: pool.submit(*call).result()
        server.waits = lambda: server.run(eval, "__import__('time').waits", {})
        server.logs = lambda: server.run(eval, "__import__('time').logs", {})
        server.forget = lambda: server.run(exec, "import time as t; del t.waits[:], t.logs[:]", {})
        yield server
    server.shutdown()
    server.server_close()


def source(cell, subset=None, **keys):
    return describe_source("mine", subset, f"hub:{cell}", Path(), keys)


def column(rows, name="label"):
    return rows.read(0, len(rows))[name].to_pylist()


def test_an_unknown_dataset_is_asked_about_once_and_fetched_by_split(hub):
    fresh = source("acme/fresh", "en")
    assert hub.run(fresh.splits) == ("train", "val")
    hub.requests.clear()
    assert hub.run(fresh.eval_split) == "val"
    assert hub.requests == []

    rows = hub.run(fresh.open, "train")

    assert (column(rows), rows.class_names) == ([1], {"label": ("bad", "good")})
    assert {path.rpartition("/")[2] for path in hub.requests if path.endswith(".parquet")} == {
        "train-0.parquet"
    }


def test_a_plan_downloads_nothing_and_counts_what_was_fetched(hub, sample_vocabulary):
    table = {"source": "hub:acme/planned", "subset": "en", "where": "label == 1"}
    table["templates"] = [{"name": "say", "jinja": "Say ||| {{ label }}"}]
    experiment = {"vocabulary": sample_vocabulary, "datasets": {"mine": table}}
    hub.requests.clear()

    with pytest.raises(promptmix.PromptmixError, match="first run fetch for mine_en_say"):
        hub.run(promptmix.plan, "train", experiment)
    assert not [path for path in hub.requests if path.endswith(".parquet")]

    hub.run(promptmix.fetch, "train", experiment)
    assert [task.rate for task in hub.run(promptmix.plan, "train", experiment).tasks] == [3]


def test_each_revision_keeps_its_own_rows_offline(hub, monkeypatch):
    pinned = hub.run(source("acme/reviews@v1", "en").open, "train")
    newest = hub.run(source("acme/reviews", "en").open, "train")
    assert (column(pinned), column(newest)) == ([0, 0], [1, 0, 1])
    assert pinned.fingerprint != newest.fingerprint

    monkeypatch.setattr(hub, "down", True)
    hub.requests.clear()
    program = """
import pathlib, sys
from promptmix.sources import describe_source
from promptmix.sources.json_columns import python_values
rows = describe_source("mine", "en", "hub:acme/reviews@v1", pathlib.Path()).open("train")
print(len(rows), rows.fingerprint, "datasets" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", program], env=hub.environment)
    assert output.decode().split() == ["2", pinned.fingerprint, "False"]
    assert hub.requests == []


@pytest.mark.parametrize("cell", ["", f"hub:CogComp/trec@{sha('CogComp/trec', COPY)}"])
def test_a_script_is_replaced_by_its_parquet_copy_and_repaired(hub, cell):
    rows = hub.run(describe_source("trec", None, cell, Path()).open, "test")
    assert column(rows, "label_coarse") == [4, 2]


@pytest.mark.parametrize("cut", [9, 8, 200])
def test_a_truncated_download_is_prepared_again(hub, cut):
    fragile = source("acme/fragile", "en")
    hub.run(fragile.open, "train")
    [file] = Path(hub.environment["HF_HOME"]).rglob("fragile-train.arrow")
    file.write_bytes(file.read_bytes()[:-cut])
    assert column(hub.run(fragile.open, "train")) == [1, 1]


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (source("acme/nothing"), "hub:acme/nothing: the Hub has no such dataset"),
        (source("acme/reviews@v9", "en"), "no such revision"),
        (source("acme/reviews", "de"), r"'de' not found. Available: \['en', 'fr'\]"),
        (source("acme/gated", "en"), "is gated .* Ask for access"),
        (source("acme/emptied"), "holds no data files"),
        (source("acme/script"), "has no Parquet copy"),
        (source("acme/huge"), "only the first part"),
        (source("CogComp/trec", "other"), "no subset 'other' in its Parquet copy"),
        (source(f"CogComp/trec@{sha('CogComp/trec', 'main')}"), f"Pin a commit of its {COPY}"),
    ],
)
def test_what_the_hub_lacks_is_explained(hub, broken, message):
    with pytest.raises(SourceError, match=message):
        hub.run(broken.open, "train")


@pytest.mark.parametrize("listed", [False, True])
def test_no_network_is_explained_after_one_try(hub, monkeypatch, listed):
    french = source("acme/reviews" if listed else "acme/fresh", "fr")
    if listed:
        hub.run(french.splits)
    monkeypatch.setattr(hub, "down", True)
    hub.requests.clear()

    with pytest.raises(SourceError, match=r"the Hub cannot be reached .* `promptmix fetch`"):
        hub.run(french.open, "train")
    assert len(hub.requests) == 1


def test_a_split_is_on_this_machine_once_it_is_downloaded(hub):
    renamed = source("acme/fresh@main", "en").with_splits({"validation": "val", "train": "train"})
    hub.requests.clear()
    assert not hub.run(renamed.is_on_this_machine, "validation")
    assert hub.requests == []

    hub.run(renamed.open, "validation")

    assert hub.run(renamed.is_on_this_machine, "validation")


def test_json_columns_are_decoded(hub):
    values = hub.run(source("acme/json").open, "train").take([1, 0])["meta"]
    assert python_values(values, str) == ["yes", {"a": 2}]


@pytest.mark.parametrize("name", TEXT_FILES)
def test_text_files_read_as_local_ones_do(hub, rows_of, name):
    rows, local = (
        hub.run(source(f"acme/{name[6:]}_text").open, "train"),
        rows_of(name, TEXT_FILES[name]),
    )
    assert rows.read(0, 2) == local.read(0, 2)
    assert column(rows, "day") == ["2024-01-02", "2024-01-03"]


def test_the_card_names_the_classes_and_columns_of_text_files(hub):
    rows = hub.run(source("acme/classes").open, "train")
    assert (column(rows), column(rows, "text")) == ([1, 0], ["NA", "b"])
    assert rows.class_names == {"label": ("bad", "good")}
    assert column(hub.run(source("acme/bare").open, "train"), "word") == ["a", "c"]
    assert column(hub.run(source("acme/bare", columns=["x", "y"]).open, "train"), "y") == ["b", "d"]
    with pytest.raises(SourceError, match="columns applies only to CSV and JSON"):
        hub.run(source("acme/json", columns=["x"]).open, "train")


def test_the_card_says_what_the_numbers_of_a_text_file_mean(hub):
    rows = hub.run(source("acme/numbers", classes={"label": ["good", "bad"]}).open, "train")
    assert (column(rows), column(rows, "cast")) == ([0], [{"names": "b"}])


def test_a_pruned_copy_of_a_text_file_is_made_again_offline(hub, monkeypatch):
    hub.run(source("acme/csv_text").open, "train")
    for copy in Path(hub.environment["PROMPTMIX_HOME"]).rglob("copies/*.arrow"):
        copy.unlink()
    monkeypatch.setattr(hub, "down", True)
    assert column(hub.run(source("acme/csv_text").open, "train"), "text") == ["NA", "None"]


def test_a_listing_without_the_cards_options_asks_for_them(hub):
    hub.run((bare := source("acme/bare@main")).splits)
    for path in Path(hub.environment["PROMPTMIX_HOME"]).rglob("revisions/*.json"):
        write_cached(path, {k: v for k, v in read_cached(path).items() if k != "options"})
    for path in Path(hub.environment["PROMPTMIX_HOME"]).rglob("hub/*.json"):
        path.unlink()
    assert column(hub.run(bare.open, "train"), "word") == ["a", "c"]


def test_a_pair_of_splits_stands_in_for_train_and_test(hub):
    pairs = source("acme/pairs")
    assert column(hub.run(pairs.open, "train")) == column(hub.run(pairs.open, "train_sft")) == [0]
    assert column(hub.run(pairs.open, hub.run(pairs.eval_split))) == [1]
    assert hub.run(pairs.is_on_this_machine, "train")


@pytest.mark.parametrize("name", ["shards", "text_shards"])
def test_first_rows_download_only_their_shards(hub, name):
    hub.requests.clear()
    five, six = (
        hub.run(source(f"acme/{name}", first_rows={"train": n}).open, "train") for n in (5, 6)
    )
    assert (column(five), column(six)) == (list(range(5)), list(range(6)))
    assert len({path for path in hub.requests if re.search(r"resolve.*train-", path)}) == 4

    whole = hub.run(source(f"acme/{name}").open, "train")
    assert column(whole) == list(range(40))
    assert len({five.fingerprint, six.fingerprint, whole.fingerprint}) == 3
    again = hub.run(source(f"acme/{name}", first_rows={"train": 5}).open, "train")
    assert again.fingerprint == five.fingerprint


def test_a_renamed_repository_is_followed(hub):
    assert column(hub.run(source("old_name", "en").open, "train")) == [0, 1]


def test_a_folder_of_the_same_name_is_not_taken_for_the_repository(hub, tmp_path):
    for name, content in reviews([1, 1, 1]).items():
        (tmp_path / "acme/moved" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "acme/moved" / name).write_bytes(content)

    hub.run(os.chdir, tmp_path)

    assert column(hub.run(source("acme/moved", "en").open, "train")) == [0, 1]


def test_a_rate_limit_is_waited_out_whichever_call_meets_it(hub, monkeypatch):
    hub.run(source("acme/busy", "fr").open, "train")  # `datasets` would fall back on this.
    for calls in itertools.count():
        monkeypatch.setitem(REPOSITORIES["acme/busy"], f"v{calls}", reviews([calls % 2]))
        monkeypatch.setattr(hub, "refusals", iter([None] * calls + [429]))

        rows = hub.run(source(f"acme/busy@v{calls}", "en").open, "train")

        assert column(rows) == [calls % 2]
        if list(hub.refusals):
            break
    assert calls > 2
    assert hub.waits().count(56) == calls


@pytest.mark.parametrize(("status", "message"), [(429, "rate limit"), (503, "keeps failing")])
def test_a_hub_that_keeps_refusing_is_quoted(hub, monkeypatch, status, message):
    monkeypatch.setattr(hub, "refusals", itertools.repeat(status))
    monkeypatch.setattr(hub, "wait", {})
    hub.forget()

    with pytest.raises(SourceError, match=f"{message}.*HTTP {status}: Come back later"):
        hub.run(source("acme/busy", "en").open, "train")
    assert hub.waits() == [2, 4, 8, 16]


def test_a_lasting_rate_limit_on_the_card_is_told_as_one_and_waited_for_once(hub, monkeypatch):
    monkeypatch.setitem(REPOSITORIES["acme/busy"], "card", reviews([1]))
    monkeypatch.setattr(hub, "refusals", itertools.repeat(429))
    monkeypatch.setattr(hub, "refused", "README.md")
    hub.forget()

    with pytest.raises(SourceError, match=r"rate limit is reached .* Set HF_TOKEN"):
        hub.run(source("acme/busy@card", "en").open, "train")
    assert hub.waits() == [56] * 5  # The client's own.


@pytest.mark.parametrize(
    ("after", "wait"), [("120", 121), ("Wed, 21 Oct 2015 07:28:00 GMT", 1), ("soon", 2)]
)
def test_retry_after_is_honoured_aloud(hub, monkeypatch, after, wait):
    monkeypatch.setattr(hub, "refusals", iter([503]))
    monkeypatch.setattr(hub, "wait", {"Retry-After": after})
    hub.forget()

    with pytest.raises(SourceError, match="no such dataset"):
        hub.run(source("acme/nothing").splits)
    assert hub.waits() == [wait]
    assert f"(HTTP 503). Waiting {wait} s before retry 1 of 4" in hub.logs()[0]


@pytest.mark.parametrize("after", ["301", "Fri, 31 Dec 2999 23:59:59 GMT"])
def test_a_wait_past_the_cap_is_left_to_the_user(hub, monkeypatch, after):
    monkeypatch.setattr(hub, "refusals", iter([429]))
    monkeypatch.setattr(hub, "wait", {"Retry-After": after})
    hub.forget()

    with pytest.raises(SourceError, match=r"try again in [\d,]{3,} s"):
        hub.run(source("acme/nothing").splits)
    assert hub.waits() == []


def test_a_remembered_commit_that_is_gone_says_what_to_delete(hub, monkeypatch):
    squashed = source("acme/squashed", "en")
    hub.run(squashed.splits)
    monkeypatch.setitem(REPOSITORIES, "acme/squashed", {})

    with pytest.raises(SourceError, match=r"no longer has the commit .* Delete .*revisions/"):
        hub.run(squashed.open, "train")


def with_fallbacks(first, *fallbacks, config="en"):
    keys = {"hub": first, "fallbacks": list(fallbacks), "fallback_columns": ["label"]}
    keys["splits"] = {"train": 2, "val": 1}
    return describe_source("mine", config, "", Path(), keys)


def test_the_first_copy_that_passes_the_checks_is_read_aloud_and_kept(hub, monkeypatch):
    gone = with_fallbacks("acme/gone", "acme/nothing", "acme/copy", "acme/copy@v1", "acme/moved")
    hub.forget()

    assert column(hub.run(gone.open, "train")) == [0, 1]
    assert hub.run(gone.origin) == "hub:acme/copy@v1"
    [told] = hub.logs()
    assert "hub:acme/gone was missing, so its rows come from the copy hub:acme/copy@v1" in told

    monkeypatch.setattr(hub, "down", True)
    assert hub.run(gone.is_on_this_machine, "train")
    assert not hub.run(gone.is_on_this_machine, "val")
    assert column(hub.run(gone.open, "train")) == [0, 1]


@pytest.mark.parametrize(
    ("copy", "config", "split", "message"),
    [
        ("acme/copy", "en", "train", "its split 'train' has 1 rows, not 2"),
        ("acme/renamed", None, "train", "it lacks the columns label"),
        ("acme/renamed", None, "val", "it has no split 'val', only train"),
    ],
)
def test_a_copy_that_differs_is_refused(hub, copy, config, split, message):
    with pytest.raises(MissingDatasetError, match=f"no such dataset.*cannot stand in.*{message}"):
        hub.run(with_fallbacks("acme/nothing", copy, config=config).open, split)


def test_rows_from_the_first_repository_keep_their_fingerprint_after_it_goes(hub, monkeypatch):
    monkeypatch.setitem(REPOSITORIES, "acme/leaving", {"main": reviews([1, 1])})
    leaving = with_fallbacks("acme/leaving", "acme/copy@v1")
    plain = hub.run(source("acme/leaving", "en").open, "train")
    monkeypatch.delitem(REPOSITORIES, "acme/leaving")

    assert column(hub.run(leaving.open, "val")) == [0]
    assert hub.run(leaving.open, "train").fingerprint == plain.fingerprint


@pytest.mark.parametrize("trouble", ["rate limit", "keeps failing", "reached", "token", "gated"])
def test_no_copy_is_tried_unless_the_first_is_missing(hub, monkeypatch, request, trouble):
    status = {"rate limit": 429, "keeps failing": 503}.get(trouble)
    monkeypatch.setattr(hub, "refusals", itertools.repeat(status))
    monkeypatch.setattr(hub, "down", trouble == "reached")
    if trouble == "token":
        hub.run(exec, "import os; os.environ['HF_TOKEN'] = 'expired'", {})
        request.addfinalizer(lambda: hub.run(exec, "import os; del os.environ['HF_TOKEN']", {}))
        trouble = r"rejects your token \(HTTP 401: Token is expired\). Correct or unset HF_TOKEN"
    first = "acme/gated" if trouble == "gated" else "acme/nothing"
    hub.requests.clear()

    with pytest.raises(SourceError, match=trouble) as raised:
        hub.run(with_fallbacks(first, "acme/copy@v1").open, "train")
    assert not isinstance(raised.value, MissingDatasetError)
    assert not any("acme/copy" in path for path in hub.requests)


def test_a_third_partys_copy_needs_consent(hub, monkeypatch):
    copy = "Awesome075/multi_news_parquet"
    rows = parquet(document=["a"] * 5622, summary=["b"] * 5622)
    monkeypatch.setitem(REPOSITORIES, copy, {"main": {"test.parquet": rows}})
    unasked = describe_source("multi_news", None, "", Path())
    monkeypatch.setenv("PROMPTMIX_TRUSTED_COPIES", f"me/other, {copy}")
    hub.forget()

    assert len(hub.run(describe_source("multi_news", None, "", Path()).open, "test")) == 5622
    assert f"a third party's copy hub:{copy}" in hub.logs()[0]
    with pytest.raises(MissingDatasetError, match=f"add {copy} to PROMPTMIX_TRUSTED_COPIES"):
        hub.run(unasked.open, "test")


def test_the_owners_pinned_parquet_copy_needs_no_consent(hub, monkeypatch):
    columns = dict.fromkeys(["question", "context", "title", "answers"], ["a"] * 2418)
    files = {"default/validation/0000.parquet": parquet(**columns)}
    commit = "41fed5bc359f81c2f28259e6572cd1f9aab26e29"
    monkeypatch.setitem(REPOSITORIES, "allenai/quoref", {"main": {"quoref.py": b""}, commit: files})

    assert len(hub.run(describe_source("quoref", None, "", Path()).open, "validation")) == 2418


@pytest.mark.parametrize("keys", [{"hub": "me/quoref"}, {"revision": "v1"}, {"config": "other"}])
def test_other_rows_than_the_built_in_ones_have_no_fallbacks(keys):
    assert describe_source("quoref", None, "", Path(), keys).hub.fallbacks == ()


@pytest.mark.parametrize(
    ("copy", "message"), [("a b", "not a Hub id"), ("me/copy", "Add them, such as splits")]
)
def test_fallbacks_that_cannot_be_used_are_refused(copy, message):
    with pytest.raises(SourceError, match=message):
        describe_source("mine", None, "", Path(), {"fallbacks": [copy]})
