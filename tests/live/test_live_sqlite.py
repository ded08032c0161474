"""SQLite databases under a running app: what is captured, restored and refused."""

import os

import pytest
from harness import wait_for
from live_database_app import BULK, MODES, App, query_stored, refusal, two_steps
from live_rig import NEVER


@pytest.mark.parametrize("mode", ["wal", "delete", "persist"])
def test_an_open_connection_sees_the_old_rows_and_only_its_commits_make_steps(rig, mode):
    app = App(rig, mode)
    rig.watch()
    app.add("two")
    wait_for(lambda: rig.current() == 2)
    assert rig.git("ls-tree", "--name-only", "main").count("notes") == 1
    assert any(
        line.startswith("+") and "two" in line for line in rig.git("diff", "main~", "main").split("\n")
    )
    inode = (rig / "notes").stat().st_ino

    app("PRAGMA wal_checkpoint(TRUNCATE); UPDATE t SET v = v")
    assert not rig.call("snapshot")["created"]
    for op, rows in [("undo", ["one"]), ("redo", ["one", "two"])] * 3 + [("undo", ["one"])]:
        assert rig.call(op)["complete"]
        assert app.rows() == rows
        assert not rig.call("snapshot")["created"]
    app.add("three")
    wait_for(lambda: rig.current() == 3)
    assert query_stored(rig) == ["one", "three"]
    app.quit()
    assert not rig.call("snapshot")["created"]
    assert (rig / "notes").stat().st_ino == inode
    rig.assert_sound()


@pytest.mark.parametrize("watch_mode", ["auto", "poll"])
def test_our_own_reads_do_not_keep_the_daemon_reading(rig, watch_mode):
    App(rig, "wal", "open")
    App(rig, "wal", "closed").quit()
    App(rig, "wal", "crashed").crash()
    App(rig, "delete", "plain")
    App(rig, "wal", "exclusive")("PRAGMA locking_mode = EXCLUSIVE; INSERT INTO t VALUES (2)")
    prelude = """
        import sys
        sys.addaudithook(lambda event, _: event == "sqlite3.connect" and print("read", file=sys.stderr))
    """
    rig.watch({"watch.mode": watch_mode, "watch.interval": "50ms"}, prelude=prelude)

    def stays_idle():
        before = rig.log.read_text().count("read")
        rig.load(1.3)  # longer than the pause before a second look
        return before and rig.log.read_text().count("read") == before

    wait_for(stays_idle)
    assert rig.current() == 1
    assert sorted(rig.path.glob("closed*")) == [rig / "closed"]


@MODES
def test_a_lock_held_past_the_deadline_refuses_the_whole_restore_by_name(rig, mode):
    rig.watch({**NEVER, "sqlite.timeout": "200ms"})
    bystander, app = App(rig), App(rig, mode)
    rig.put("a.txt", "old")
    app.add("two")
    rig.put("a.txt", "new")
    bystander.rows()
    holds = ["BEGIN IMMEDIATE; INSERT INTO t VALUES ('open')", "BEGIN EXCLUSIVE"]
    for hold in holds + ["BEGIN; SELECT * FROM t"] * (mode != "wal"):
        app(hold)
        assert f"process {app.process.pid} " in refusal(rig)
        app("ROLLBACK")
        assert (rig.read("a.txt"), app.rows()) == ("new", ["one", "two"])
    assert not list(rig.path.glob(".statevcs-*"))
    assert rig.call("undo")["complete"]


@MODES
def test_an_exclusively_locked_database_is_captured_and_restored_once_it_is_let_go(rig, mode):
    rig.watch({**NEVER, "sqlite.timeout": "200ms"})
    app = App(rig)
    app(f"PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = {mode}; CREATE TABLE t(v)")
    rig.call("snapshot")
    app.add("one")
    assert not rig.call("snapshot")["skipped"]
    assert query_stored(rig) == ["one"]
    assert f"process {app.process.pid} " in refusal(rig)
    app.quit()
    assert rig.call("undo")["complete"]
    assert App(rig).rows() == []


@MODES
def test_another_page_size_is_restored_or_clearly_refused(rig, mode):
    rig.watch(NEVER)
    app = App(rig, mode)
    rig.call("snapshot")
    app(f"PRAGMA journal_mode = DELETE; PRAGMA page_size = 1024; VACUUM; PRAGMA journal_mode = {mode}")
    app.add("two")
    rig.call("snapshot")
    if mode == "wal":
        assert "page size" in refusal(rig)
        app.crash()
    for op, rows in ("undo", ["one"]), ("redo", ["one", "two"]):
        assert rig.call(op)["complete"]
        assert not rig.call("snapshot")["created"]
        if mode == "wal":
            app = App(rig)
        assert app.rows() == rows
        if mode == "wal":
            app.quit()


def test_a_restore_keeps_the_journal_mode_that_the_app_has_now(rig):
    rig.watch(NEVER)
    app = App(rig, "delete")
    rig.call("snapshot")
    app("PRAGMA journal_mode = WAL; INSERT INTO t VALUES ('two')")
    assert rig.call("undo")["complete"]
    assert (app.rows(), App(rig)("PRAGMA journal_mode")) == (["one"], ["wal"])
    assert not rig.call("snapshot")["created"]
    assert rig.call("redo")["complete"] and app.rows() == ["one", "two"]


def test_a_hot_journal_is_rolled_back_and_never_stored(rig):
    rig.watch(NEVER)
    app = two_steps(rig, "delete")
    app(f"PRAGMA cache_size = 2; BEGIN; DELETE FROM t; INSERT INTO t {BULK}")
    assert not rig.call("snapshot")["created"]
    app.crash()
    assert (rig / "notes-journal").stat().st_size and (rig / "notes").stat().st_size > 100_000
    assert rig.call("undo")["complete"]
    assert App(rig).rows() == ["one"]
    assert rig.call("redo")["complete"]
    assert App(rig).rows() == ["one", "two"]


@pytest.mark.parametrize("damage", ["cut", "schema"])
def test_a_corrupt_database_is_kept_and_replaced_only_when_nobody_has_it_open(rig, damage):
    rig.watch(NEVER)
    app = two_steps(rig, "delete")
    with open(rig / "notes", "r+b") as file:
        file.truncate(4096) if damage == "cut" else os.pwrite(file.fileno(), b"\xff" * 3000, 100)
    broken = (rig / "notes").read_bytes()
    assert rig.call("snapshot")["created"]
    assert "corrupt" in refusal(rig)
    app.quit()
    assert rig.call("undo")["complete"]
    app = App(rig)
    assert app.rows() == ["one", "two"]
    assert "corrupt" in refusal(rig, "redo")
    app.quit()
    assert rig.call("redo")["complete"]
    assert (rig / "notes").read_bytes()[100:] == broken[100:]


def test_a_database_that_the_target_lacks_goes_with_its_wal_once_it_is_closed(rig):
    rig.watch(NEVER)
    app = App(rig, "wal")
    rig.call("snapshot")
    assert f"process {app.process.pid} " in refusal(rig)
    app.crash()
    stale = (rig / "notes-wal").read_bytes()
    assert rig.call("undo")["complete"]
    assert rig.picture() == {}
    assert rig.call("redo")["complete"]

    app = App(rig)
    app(f"DELETE FROM t; INSERT INTO t {BULK}")
    app.quit()
    saved = rig.call("snapshot")["id"]
    (rig / "notes").unlink()
    rig.write("notes-wal", stale)
    rig.call("restore", state=f"@{saved}", paths=["notes"])
    assert len(App(rig).rows()) == 300


def test_a_wal_connection_is_noticed_even_in_a_process_that_cannot_be_inspected(rig):
    rig.watch(NEVER, prelude="from statevcs.folder import holders; holders.search = lambda *_, **__: {}")
    app = App(rig, "wal")
    rig.call("snapshot")
    assert f"process {app.process.pid} " in refusal(rig)
