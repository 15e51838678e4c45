import errno
import fcntl
import multiprocessing
import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from promptmix import locks
from promptmix.errors import StoreError
from promptmix.locks import LockError, locked
from promptmix.outputs.folder import writing_in
from promptmix.store.lock import pruning_store, writing_store

FAILURES = ["ENOSYS", "ENOLCK", "EOPNOTSUPP"]


@pytest.fixture(params=["works", "one machine only", *FAILURES])
def flock(request, monkeypatch):
    def failing(file, mode):
        if request.param in FAILURES:
            raise OSError(getattr(errno, request.param), "no locks here")

    if request.param != "works":
        monkeypatch.setattr(fcntl, "flock", failing)


@pytest.fixture
def lock(tmp_path):
    return tmp_path / "run.lock"


def move_to(host, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: host)


def kill_a_holder(lock):
    def hold():
        with locked(lock):
            os.kill(os.getpid(), signal.SIGKILL)

    process = multiprocessing.get_context("fork").Process(target=hold)
    process.start()
    process.join()
    assert len(list(lock.parent.iterdir())) == 2


def test_a_refusal_names_the_lock_and_its_holder(flock, lock, monkeypatch):
    monkeypatch.setattr(locks, "_RENEW_SECONDS", 0.01)
    move_to("node-1.example", monkeypatch)
    held = rf"{lock} is held by process {os.getpid()} on node-1.example since 2\d+-\d\d-\d\d \d\d:"
    with locked(lock):
        for host in ("node-1.example", "node-2"):
            move_to(host, monkeypatch)
            with pytest.raises(LockError, match=held), locked(lock, wait=False):
                pass
    with locked(lock, wait=False):
        pass
    assert list(lock.parent.iterdir()) == [lock]


def test_holders_take_turns(flock, lock):
    inside = []

    def work(_):
        with locked(lock):
            inside.append(None)
            time.sleep(0.001)
            count = len(inside)
            inside.pop()
        return count

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(20))) == [1] * 20


def test_a_killed_run_goes_on_here_or_on_another_machine(flock, lock, monkeypatch):
    kill_a_holder(lock)
    with locked(lock, wait=False):
        pass
    kill_a_holder(lock)
    move_to("node-2", monkeypatch)
    monkeypatch.setattr(locks, "_EXPIRY_SECONDS", 0.05)
    with locked(lock, wait=False):
        pass
    assert list(lock.parent.iterdir()) == [lock]


@pytest.mark.parametrize("flock", ["ENOLCK"], indirect=True)
def test_a_run_that_stood_still_learns_that_it_lost_the_lock(flock, lock, monkeypatch):
    monkeypatch.setattr(locks, "_RENEW_SECONDS", 3600)
    with locked(lock) as check:
        check()
        os.utime(next(lock.parent.glob("*@*")), (0, 0))
        with locked(lock, wait=False), pytest.raises(LockError, match="another took over"):
            check()


@pytest.mark.parametrize("flock", ["ENOSYS"], indirect=True)
def test_a_marker_of_the_last_release_holds_only_while_known_to_be_alive(flock, lock, caplog):
    lock.write_text(f"{os.getppid()}\n{socket.gethostname()}?pidns-f0000001\n77\n")
    with pytest.raises(LockError, match=f"process {os.getppid()} on"), locked(lock, wait=False):
        pass
    lock.write_text("4242\nnode-9\n77\n")
    for _ in range(2):
        with locked(lock, wait=False):
            assert caplog.text.count("process 4242 on node-9") == 1


def test_a_forked_worker_does_not_keep_the_lock(lock):
    context = multiprocessing.get_context("fork")
    started, ended = context.Event(), context.Event()
    with locked(lock):
        worker = context.Process(target=lambda: (started.set(), ended.wait(60)))
        worker.start()
        assert started.wait(60)
    with locked(lock, wait=False):
        ended.set()
    worker.join()


def test_many_may_prepare_but_not_beside_pruning(flock, tmp_path, monkeypatch):
    monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path))
    refusal = pytest.raises(StoreError, match=f"at work .* process {os.getpid()} on")
    with writing_store(), writing_store(), refusal, pruning_store():
        pass
    with pruning_store():
        pass


def test_a_run_says_for_whom_it_waits(flock, tmp_path, monkeypatch):
    said, told = [], threading.Event()
    monkeypatch.setattr(locks, "_WARN_AFTER_SECONDS", 0)
    monkeypatch.setattr(locks._logger, "warning", lambda m, *a: (said.append(m % a), told.set()))

    def second():
        with writing_in(tmp_path):
            said.append("went on")

    with ThreadPoolExecutor(1) as pool, writing_in(tmp_path):
        pool.submit(second)
        assert told.wait(60)
    held = f"{tmp_path}/.promptmix.lock is held by process {os.getpid()} on "
    assert said[0].startswith(f"Waiting for another run: {held}")
    assert said[1:] == ["went on"]
