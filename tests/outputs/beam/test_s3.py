"""`cache --beam` against moto's S3, on loopback."""

import functools
import os

import pytest

pytestmark = pytest.mark.slow
# Every row of `test` is dropped, so its file is as empty as COMPLETED.
ROWS = {"n": {"train": [{"n": n} for n in range(1, 30)], "test": [{"n": 0}]}}
TEMPLATES = {"n": [{"name": "say", "jinja": "{% if n %}{{ n }} ||| yes{% endif %}"}]}


@pytest.fixture
def bucket(monkeypatch):
    """Whatever the developer has set, boto3 knows only this server and these credentials."""
    pytest.importorskip("apache_beam")
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "fake",
        "AWS_SECRET_ACCESS_KEY": "fake",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    # Beam starts a session for every request, which takes most of the time.
    session = boto3.session.Session()
    bucket = session.resource("s3").Bucket("bucket")
    session.client = functools.cache(session.client)
    monkeypatch.setattr(boto3.session, "Session", lambda: session)
    assert bucket.meta.client.meta.endpoint_url == settings["AWS_ENDPOINT_URL"]
    bucket.create()
    yield bucket
    server.stop()


def test_a_cache_in_s3_is_finished_reused_and_mended(cli, write_experiment, bucket, tmp_path):
    command = ["cache", "n_say", "-e", write_experiment(templates=TEMPLATES, rows=ROWS), "--json"]
    endpoint = f"--s3_endpoint_url={os.environ['AWS_ENDPOINT_URL']}"

    def cache():
        return cli(*command, "--out", "s3://bucket/cache", "--beam", endpoint)

    def objects(prefix="cache/n_say/"):
        found = bucket.objects.filter(Prefix=prefix)
        return {item.key.removeprefix(prefix): item.get()["Body"].read() for item in found}

    def blank(prefix, suffix):
        for name, content in objects(prefix).items():
            if name.endswith(suffix):
                bucket.put_object(Key=prefix + name, Body=bytes(len(content)))

    cli(*command, "--out", tmp_path / "local", "--workers", 1)
    local = {path.name: path.read_bytes() for path in tmp_path.glob("local/n_say/*")}
    assert local["COMPLETED"] == local["test.tfrecord-00000-of-00001"] == b""
    first = cache()
    assert first.status == 0, first.err
    assert objects() == local
    assert [task["reused"] for task in cache().json["tasks"]] == [True, True]

    blank("cache/n_say/train", "-of-00001")
    assert "train.tfrecord-00000-of-00001 is damaged" in cache().err
    assert objects() == local
    assert not [name for name in objects("cache/.promptmix-store/") if name.endswith(".arrow")]
