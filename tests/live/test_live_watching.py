"""The daemon keeps capturing, or says why it can't, whatever happens to its watch and its folder."""

import os
import resource
import shutil
import signal
import subprocess
import time

import psutil
import pytest
from harness import need, wait_for
from live_rig import NEVER, hear

from statevcs import StatevcsError, connect, durable
from statevcs.daemon.throttle import Throttle
from statevcs.folder import reader

OBSERVER = "from statevcs.daemon import watcher; watcher._HAS_INOTIFY = False"
WAYS = {
    "inotify": {},
    "observer": {"prelude": OBSERVER},
    "polling": {"settings": {"watch.mode": "poll", "watch.interval": "50ms"}},
}
EACH_WAY = pytest.mark.parametrize("way", WAYS)


def failing(rig):
    return wait_for(lambda: (status := rig.call("status"))["healthy"] is False and status["error"])


@EACH_WAY
def test_writes_renames_and_modes_are_captured_unasked(rig, way):
    rig.watch(**WAYS[way])
    assert rig.call("status")["mode"] == ("polling" if way == "polling" else "events")
    rig.sees("a/file", "1")
    (rig / "a/file").chmod(0o755)
    wait_for(lambda: rig.git("ls-tree", "main", "a/file").startswith("100755"))
    (rig / "a").rename(rig / "b")
    rig.wait_until_stored("b/file", "1")
    rig.sees("b/file", "2")
    (rig / "b").rename(rig.outside / "gone")
    wait_for(lambda: rig.stored("b/file") is None)
    assert rig.call("undo")["complete"] and rig.read("b/file") == "2"
    assert not rig.call("snapshot")["created"]


def test_folders_that_move_as_they_are_made_or_are_exchanged_stay_watched(rig):
    rig.watch()
    for number in range(5):
        rig.sees(f"a{number}/file", "1")
        (rig / f"a{number}/sub").mkdir()
        (rig / f"a{number}").rename(rig / f"b{number}")
        rig.call("snapshot")
        rig.sees(f"b{number}/sub/file", "2")
    assert durable.exchange(str(rig / "b0"), str(rig / "b1"))
    for name in ("b0/sub/file", "b1/sub/file"):
        rig.sees("marker", name)
        rig.sees(name, "3")


def test_30000_files_written_while_the_daemon_is_stopped_are_all_captured(rig):
    for number in range(300):
        (rig / str(number)).mkdir()
    rig.watch()
    rig.daemon.send_signal(signal.SIGSTOP)
    for number in range(30_000):
        os.close(os.open(f"{rig.path}/{number % 300}/{number}", os.O_CREAT | os.O_WRONLY))
    rig.write("late/file", "its event was lost")
    rig.daemon.send_signal(signal.SIGCONT)
    wait_for(lambda: rig.stored("late/file"), 120)
    wait_for(
        lambda: rig.git("ls-tree", "-r", "--name-only", "main", *map(str, range(300))).count("\n") == 30_000
    )
    rig.sees("late/file", "and its folder is watched now")


@EACH_WAY
def test_a_root_that_is_deleted_renamed_or_swapped_is_followed(rig, way):
    rig.write("a", "1")
    rig.watch(store=rig.outside / "store", **WAYS[way])
    rig.configure({"settle_ms": 1000})
    shutil.rmtree(rig.path)
    assert "missing" in rig.run("status", status=1).stdout
    rig.configure({"settle_ms": 30})
    assert rig.call("undo")["current"] == 1 and rig.read("a") == "1"
    rig.sees("a", "2")

    rig.path.rename(rig.outside / "old")
    assert "missing" in failing(rig)
    (rig.outside / "old").rename(rig.path)
    rig.sees("a", "3")

    (rig.outside / "new").mkdir()
    (rig.outside / "new/a").write_text("4")
    assert durable.exchange(str(rig.outside / "new"), str(rig.path))
    rig.wait_until_stored("a", "4")
    rig.sees("a", "5")
    assert rig.call("status")["healthy"]


def test_a_root_that_is_named_by_a_symlink_is_watched(rig):
    (link := rig.outside / "link").symlink_to(rig.path)
    connect(link).close()
    rig.sees("a", "1")


@pytest.mark.parametrize("way", ["inotify", "observer"])
def test_a_watch_whose_thread_dies_is_started_anew(rig, way):
    prelude = f"""
        {WAYS[way].get("prelude", "")}
        from statevcs.daemon.inbox import Inbox
        note = Inbox.note
        Inbox.note = lambda self, path, *rest: 1 / 0 if path == "poison" else note(self, path, *rest)
    """
    rig.watch(prelude=prelude)
    rig.sees("poison", "1")
    rig.sees("a", "1")
    assert "its thread died" in rig.log.read_text()


def test_a_watch_that_cannot_be_made_shows_in_status_until_it_can(rig):
    prelude = """
        import os
        from statevcs.daemon.watcher import Watcher
        make = Watcher._open
        Watcher._open = lambda w, *rest: 1 / 0 if os.path.exists(w.root + "/../broken") else make(w, *rest)
    """
    rig.watch(prelude=prelude)
    (rig.outside / "broken").touch()
    (rig.store / "config.toml").write_text('watch.interval = "2s"')
    assert "ZeroDivisionError" in failing(rig)
    (rig.outside / "broken").unlink()
    rig.sees("a", "1")
    wait_for(lambda: rig.call("status")["healthy"])


def test_at_the_watch_limit_it_polls_says_so_and_goes_back_to_events_when_it_can(rig):
    # The limit of a user namespace of its own, so nothing else on the machine feels it.
    script = 'echo 8 > /proc/sys/user/max_inotify_watches && exec "$@"'
    through = [need("unshare"), "-Ur", "sh", "-c", script, "sh"]
    if subprocess.run([*through, "true"], capture_output=True).returncode:
        pytest.skip("user namespaces are not allowed here")
    prelude = "from statevcs.daemon import watcher; watcher._RETRY_EVENTS = 0"
    rig.watch({"watch.interval": "50ms"}, through=through, prelude=prelude)
    assert rig.call("status")["mode"] == "events"
    for number in range(20):
        (rig / f"many/{number}").mkdir(parents=True)
    wait_for(lambda: rig.call("status")["mode"] == "polling")
    rig.sees("many/19/file", "1")
    assert "inotify watch limit" in rig.run("status").stdout

    for _ in range(30):
        rig.call("reload")
    assert psutil.Process(rig.daemon.pid).num_fds() < 30
    shutil.rmtree(rig / "many")
    wait_for(lambda: (status := rig.call("status"))["mode"] == "events" and not status["warnings"])


def test_a_daemon_whose_store_vanishes_says_so_and_ends(rig):
    rig.watch()
    with connect(rig.path) as vcs:
        rig.store.rename(rig.outside / "moved")
        assert rig.daemon.wait(20) == 1
        with pytest.raises(StatevcsError, match="has gone"):
            vcs.snapshot()
    assert "has gone" in rig.log.read_text() and "has gone" in rig.run("status", status=1).stderr
    assert not rig.store.exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_captures_what_is_pending_but_a_hangup_under_nohup_is_ignored(rig, number):
    rig.watch(NEVER, through=[need("nohup")])
    rig.daemon.send_signal(signal.SIGHUP)
    assert rig.load(0.2) < 0.5 and rig.daemon.poll() is None
    rig.write("a", "pending")
    rig.daemon.send_signal(number)
    assert (rig.daemon.wait(20), rig.stored("a")) == (0, b"pending")


def test_writes_without_end_make_a_step_every_max_wait_and_status_names_the_file(rig):
    rig.watch({"settle_ms": 600_000, "max_wait_ms": 100})

    def write_and_look():
        rig.write("clock", str(time.time()))
        return rig.call("status")["busy"]

    assert "passive" in wait_for(write_and_look)[0]["reason"]
    assert rig.current() > 10 and "Busy:    clock" in rig.run("status").stdout


def test_a_large_busy_file_rests_while_others_and_commands_go_on(rig):
    prelude = "from statevcs.daemon import throttle as t; t._SMALL, t._BURST, t._RATE = 1000, 1000, 1"
    rig.watch(prelude=prelude)
    for number in range(4):
        rig.sees("big", str(number) * 2000)
    wait_for(lambda: "next capture waits" in str(rig.call("status")["busy"]))
    rig.write("big", "4" * 2000)
    rig.sees("small", "1")
    assert rig.stored("big") == b"3" * 2000
    rig.call("undo")
    assert (rig.read("big"), rig.read("small")) == ("3" * 2000, "1")
    rig.call("redo")
    assert rig.read("big") == "4" * 2000


def test_a_rest_comes_only_after_a_burst_and_ends_within_ten_minutes():
    throttle = Throttle()
    for second in range(20):
        throttle.charge({"db": 10 << 20, "huge": 1 << 30, "small": 1000}, second)
    assert (throttle.resting(20), throttle.resting(620)) == ({"huge"}, set())


def test_in_a_large_folder_an_undo_straight_after_a_write_undoes_that_write(rig):
    for number in range(700):
        rig.write(f"{number % 7}/{number}", "old")
    rig.watch(NEVER)
    for number in range(40):
        name = f"{number % 7}/{number}" if number % 2 else f"new/deep/{number}"
        rig.write(name, "new")
        reply = rig.call("undo")
        assert (reply["current"], reply["changed"][-1], reply["complete"]) == (1, name, True)


def test_a_file_that_changes_while_it_is_read_is_named_and_captured_once_it_holds_still(rig):
    (flag := rig.outside / "restless").touch()
    prelude = f"""
        import os
        from statevcs.folder import reader
        read_at = reader._read_at
        def disturbed(fd, size, offset):
            if (content := read_at(fd, size, offset)).startswith(b"torn") and os.path.exists({str(flag)!r}):
                with open({str(rig / "a")!r}, "r+b") as file:
                    file.write(b"torn" + os.urandom(4).hex().encode())
                    os.utime(file.fileno(), ns=(0, int.from_bytes(os.urandom(4))))
            return content
        reader._read_at = disturbed
    """
    rig.watch(prelude=prelude)
    rig.sees("a", "whole")
    rig.write("a", "torn00000000")
    assert rig.call("snapshot")["skipped"] == [{"path": "a", "reason": reader.CHANGING}]
    assert rig.stored("a") in (b"whole", b"")
    flag.unlink()
    wait_for(lambda: rig.stored("a") == (rig / "a").read_bytes() and not rig.call("status")["skipped"])


def test_writes_through_a_mapping_are_found_on_a_timer_and_before_an_undo(rig):
    rig.write("map", "0" * 4096)
    app = rig.python("""
        import mmap, sys
        view = mmap.mmap((file := open("map", "r+b")).fileno(), 0)
        view[0:1] = b"0"
        print("mapped")
        for line in sys.stdin:
            view[0:1] = line[0].encode()
            print("written")
    """)
    hear(app)
    rig.watch()
    for digit in "12":
        app.stdin.write(digit + "\n")
        hear(app)
        if digit == "1":
            rig.wait_until_stored("map", "1" + "0" * 4095)
    assert f"process {app.pid} " in rig.run("undo", status=3).stderr
    assert rig.read("map")[0] == "1"


def test_when_nothing_can_be_written_a_batch_still_ends_and_its_step_comes_later(rig):
    rig.watch()
    daemon = psutil.Process(rig.daemon.pid)
    usual = daemon.rlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(StatevcsError, match="too large"), connect(rig.path).batch("Kept"):
        rig.write("a", "1")
        daemon.rlimit(resource.RLIMIT_FSIZE, (0, usual[1]))
    assert "too large" in failing(rig)
    assert "too large" in rig.run("status", status=1).stdout and rig.load() < 0.25
    daemon.rlimit(resource.RLIMIT_FSIZE, usual)
    rig.wait_until_stored("a", "1")
    assert rig.described()[0] == ("batch", "Kept") and rig.call("status")["healthy"]


def test_a_daemon_that_runs_out_of_descriptors_neither_dies_nor_spins(rig):
    rig.watch()
    daemon = psutil.Process(rig.daemon.pid)
    usual = daemon.rlimit(resource.RLIMIT_NOFILE)
    daemon.rlimit(resource.RLIMIT_NOFILE, (4, usual[1]))
    rig.write("new/a", "1")
    wait_for(lambda: "Too many open files" in rig.log.read_text())
    assert rig.load() < 0.25
    daemon.rlimit(resource.RLIMIT_NOFILE, usual)
    rig.wait_until_stored("new/a", "1")
    wait_for(lambda: rig.call("status")["healthy"])


def test_a_batch_that_ends_while_recovery_is_stuck_holds_nothing_back_afterwards(rig):
    prelude = """
        import os
        from statevcs.engine import recovering
        recover = recovering.recover
        def stuck(ws, *rest):
            if os.path.exists(ws.root + "/../stuck"):
                raise recovering.stuck_error()
            return recover(ws, *rest)
        recovering.recover = stuck
    """
    rig.watch(prelude=prelude)
    with pytest.raises(StatevcsError, match="interrupted"), connect(rig.path).batch("Kept"):
        rig.write("a", "1")
        (rig.outside / "stuck").touch()
    assert "interrupted" in failing(rig) and rig.load() < 0.25
    (rig.outside / "stuck").unlink()
    rig.wait_until_stored("a", "1")
    assert rig.described()[0] == ("batch", "Kept")
