import errno
import fcntl
import multiprocessing
import os
import shutil
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import filelock
import pytest

from promptmix.system.locks import LockError, cache_lock, locked

FORK = multiprocessing.get_context("fork")


def refusing(code):
    def refuse(*arguments, **options):
        raise OSError(code, "not on this file system")

    return refuse


@pytest.fixture(params=["flock works", "flock is for one machine only", "no flock"])
def flock(request, monkeypatch):
    if request.param == "no flock":
        monkeypatch.setattr(fcntl, "flock", refusing(errno.ENOLCK))
    elif request.param != "flock works":
        monkeypatch.setattr(fcntl, "flock", lambda file, mode: None)


@pytest.fixture
def lock(tmp_path):
    return tmp_path / "run.lock"


def most_inside_at_once(take):
    inside = []

    def work(_):
        with take():
            inside.append(None)
            time.sleep(0.001)
            count = len(inside)
            inside.pop()
        return count

    with ThreadPoolExecutor(4) as pool:
        return max(pool.map(work, range(12)))


def test_holders_take_turns(flock, lock):
    assert most_inside_at_once(lambda: locked(lock)) == 1


@pytest.mark.parametrize("call", ["link", "fsync"])
def test_holders_take_turns_on_a_mounted_bucket(call, lock, monkeypatch):
    monkeypatch.setattr(os, call, refusing(errno.EOPNOTSUPP))
    assert most_inside_at_once(lambda: locked(lock)) == 1


def test_a_run_says_for_whom_it_waits_and_a_refusal_names_the_holder(lock, caplog):
    held = f"{lock} is held by process {os.getpid()} on {socket.gethostname()} since 2"
    with locked(lock), pytest.raises(LockError, match=held), locked(lock, wait=False):
        pass
    assert f"Waiting for another run: {held}" in caplog.text
    with locked(lock, wait=False):
        pass
    assert not lock.exists()  # The folder may be published.


def test_shared_holders_admit_each_other_but_no_other(lock):
    refusal = pytest.raises(LockError)
    with locked(lock, shared=True), locked(lock, shared=True), refusal, locked(lock, wait=False):
        pass


def test_the_lock_of_a_killed_run_expires(lock):
    def hold():
        with locked(lock):
            os.kill(os.getpid(), signal.SIGKILL)

    process = FORK.Process(target=hold)
    process.start()
    process.join()
    assert f"process {process.pid} " in lock.read_text()
    with locked(lock):
        assert f"process {os.getpid()} " in lock.read_text()


def test_a_run_that_stood_still_learns_that_it_lost_the_lock(lock):
    def hold():
        with locked(lock) as check:
            check()
            os.kill(os.getpid(), signal.SIGSTOP)
            with pytest.raises(LockError, match="another took over"):
                check()

    process = FORK.Process(target=hold)
    process.start()
    os.waitpid(process.pid, os.WUNTRACED)
    with locked(lock):
        os.kill(process.pid, signal.SIGCONT)
        process.join()
    assert process.exitcode == 0


@pytest.mark.parametrize("take", [locked, cache_lock])
def test_a_forked_worker_does_not_keep_the_lock(take, lock):
    started, ended = FORK.Event(), FORK.Event()
    with take(lock):
        worker = FORK.Process(target=lambda: (started.set(), ended.wait(60)))
        worker.start()
        assert started.wait(60)
    with take(lock, wait=False):
        ended.set()
    worker.join()
    assert worker.exitcode == 0


def test_a_cache_lock_excludes_where_it_can_and_else_lets_the_work_go_on(lock, monkeypatch):
    assert most_inside_at_once(lambda: cache_lock(lock)) == 1
    with cache_lock(lock), pytest.raises(LockError), cache_lock(lock, wait=False):
        pass
    monkeypatch.setattr(fcntl, "flock", refusing(errno.ENOLCK))
    with cache_lock(lock), cache_lock(lock, wait=False):
        pass


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("take", [locked, cache_lock])
def test_lustre_without_flock_needs_no_warning(take, lock, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", refusing(errno.ENOSYS))
    with take(lock, wait=False):
        pass


@pytest.mark.parametrize("shared", [False, True])
def test_nothing_is_left_in_a_folder_that_others_may_copy(lock, shared):
    with locked(lock, shared=shared):
        pass
    assert not list(lock.parent.iterdir())


def test_a_shared_holder_leaves_the_lock_of_the_others_in_place(lock):
    with locked(lock, shared=True):
        with locked(lock, shared=True):
            pass
        with pytest.raises(LockError), locked(lock, wait=False):
            pass


def test_a_copy_made_of_links_has_a_lock_of_its_own(tmp_path):
    (tmp_path / "run").mkdir()
    with locked(tmp_path / "run/lock"):
        pass
    shutil.copytree(tmp_path / "run", tmp_path / "copy", copy_function=os.link)
    assert not any(path.stat().st_nlink > 1 for path in tmp_path.glob("*/lock"))


def test_a_run_that_cannot_read_the_lease_is_kept_out_by_flock(lock, monkeypatch):
    with locked(lock):
        # As for another account, since only its owner can read a lease.
        monkeypatch.setattr(filelock.SoftReadWriteLock, "acquire_write", refusing(errno.EACCES))
        with pytest.raises(LockError), locked(lock, wait=False):
            pass
