"""`push`, `remote.every` and `clone`, against real git servers."""

import json
import os
import shutil
import signal
import socket
import sqlite3
import stat
import subprocess
import time
from contextlib import closing
from datetime import datetime

import psutil
import pytest
from git_servers import PASSWORD, Server, git
from harness import PROGRAM, is_gone, need, wait_for

from statevcs import config, locate
from statevcs.engine import backup, cloning, operations, upkeep
from statevcs.engine.workspace import Caller, Workspace
from statevcs.errors import DamagedError, RefusedError, StatevcsError
from statevcs.model import Save, no_progress
from statevcs.store import loose
from statevcs.store.refs import holds_states
from statevcs.store.remote_git import without_secrets
from statevcs.store.remote_manifest import list_refs

MANIFEST = "refs/statevcs/backup"


@pytest.fixture
def server(request, tmp_path):
    need("git")
    with Server(tmp_path / "server", getattr(request, "param", "git")) as started:
        yield started


over_http = pytest.mark.parametrize("server", ["http"], indirect=True)


def workspace(folder):
    return Workspace(locate.find(str(folder.path)))


def call(folder, operation, **arguments):
    return operations.call(workspace(folder), Caller(), operation, arguments)


def step(folder, content, name="a.txt"):
    folder.write(name, content)
    return call(folder, "snapshot")["id"]


def push(folder, url=None, **options):
    return backup.push(workspace(folder), Caller(), url, **options)


def clone(url, folder):
    cloning.clone(url, str(folder.path), None, no_progress, 60)
    return folder


def set_values(folder, values):
    config.update(str(folder.store / "config.toml"), values)


def refs(folder):
    return {name: oid.hex() for name, oid in workspace(folder).store.refs.all().items() if holds_states(name)}


def assert_mirrored(folder, server):
    there = server.refs()
    assert there.pop(MANIFEST) and there == refs(folder)


def files_holding(word, *roots):
    paths = (path for root in roots for path in root.rglob("*") if path.is_file())
    return sorted(path.name for path in paths if word.encode() in path.read_bytes())


@over_http
def test_a_clone_has_the_same_folder_and_history_and_runs_nothing(folder, make_folder, server, tmp_path):
    folder.init()
    marker = tmp_path / "ran"
    set_values(folder, {"ignore": ["*.log", "!kept.pid"], "passive": ["window"], "keep.days": 400})
    for name in ("kept.pid", "noise.log", "window", "a\nb 名", os.fsdecode(b"caf\xe9"), "sub/.gitmodules"):
        folder.write(name, "x\r\n")
    folder.write(".gitattributes", "* text=auto eol=crlf\n")
    folder.write("closed/secret", "s")
    (folder / "empty/inner").mkdir(parents=True)
    (folder / "link").symlink_to("../outside")
    for name, mode in {"closed/secret": 0o600, "closed": 0o500, "window": 0o751, "": 0o710}.items():
        (folder / name).chmod(mode)
    with closing(sqlite3.connect(folder / "old.db")) as database:
        database.executescript("create table t(x); insert into t values ('a row')")
    with_database = step(folder, "one")
    (folder / "old.db").unlink()
    step(folder, "abandoned")
    moment = datetime.now().astimezone().isoformat()
    call(folder, "undo")
    (folder / "old.db").unlink()
    step(folder, "two")
    folder.write("window", "moved")
    call(folder, "tag", name="good: 名 ..", message="why")
    step(folder, "three")
    call(folder, "undo")
    folder.write("window", "moved again")
    workspace(folder).store.add_lost_ids([900])
    set_values(folder, {"reload.after": f"touch {marker}", "flush.command": "true", "remote.every": "1h"})

    done = folder.run("push", server.url)
    assert done.stdout.startswith("Backed up: @") and f"http://***@{server.host}" in done.stdout
    assert_mirrored(folder, server)
    for kind in (
        "heads/redo",
        "heads/abandoned/",
        "statevcs/disk",
        "statevcs/left/",
        "statevcs/pins/",
        "tags/",
    ):
        assert any(name.startswith(f"refs/{kind}") for name in refs(folder)), kind

    copy = make_folder("copy")
    copy.path.rmdir()
    command = [*PROGRAM, "clone", server.url, "copy"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, umask=0)
    assert done.returncode == 0 and PASSWORD not in done.stdout + done.stderr, done.stderr
    (folder / "noise.log").unlink()
    assert copy.picture() == folder.picture()
    assert stat.S_IMODE(copy.path.stat().st_mode) == 0o710
    assert [p for p in (copy.store, *copy.store.rglob("*")) if p.stat().st_mode & 0o077] == []
    assert call(copy, "history", all=True) == call(folder, "history", all=True)
    assert call(copy, "tags") == call(folder, "tags")
    assert refs(copy) == refs(folder)
    mine, theirs = workspace(copy), workspace(folder)
    assert (mine.store.id, mine.store.lost_ids()) == (theirs.store.id, {900})
    assert mine.settings == config.Settings(
        ignore=("*.log", "!kept.pid"), passive=("window",), keep_days=400, remote_url=server.url
    )
    assert not (copy.store / "hooks").exists()
    assert "a row" in copy.git("show", mine.store.state_by_id(with_database).commit.hex())
    assert not push(copy)["sent"], "merely trying a backup out must not lock its original out"

    call(copy, "redo")
    assert copy.read("a.txt") == "three"
    assert call(copy, "restore", at=moment)["complete"] and copy.read("a.txt") == "abandoned"
    assert step(copy, "four") > theirs.store.next_id()
    assert push(copy)["sent"] and not marker.exists()
    assert_mirrored(copy, server)
    copy.assert_sound()
    for each in (folder, copy):
        (each / "closed").chmod(0o700)


def test_the_remote_follows_undo_deleted_saves_pruning_and_forget(folder, make_folder, server):
    folder.init()
    step(folder, "hunter2", "secret")
    for number in range(4):
        step(folder, str(number))
    call(folder, "tag", name="gone soon")
    assert push(folder, server.url)["remembered"] and not push(folder)["sent"]

    def prune():
        set_values(folder, {"keep.max_steps": 2})
        assert upkeep.gc(workspace(folder), Caller())["expired"]

    for change in (
        lambda: call(folder, "undo", steps=2),
        lambda: step(folder, "ends redo"),
        lambda: call(folder, "untag", name="gone soon"),
        prune,
        lambda: folder.run("forget", "--yes", "secret"),
    ):
        change()
        assert push(folder)["sent"]
        assert_mirrored(folder, server)
    server.git("gc", "--prune=now")
    server.git("fsck", "--strict")
    objects = server.git("cat-file", "--batch-all-objects", "--batch", errors="replace")
    assert "hunter2" not in objects and "ends redo" in objects
    copy = clone(server.url, make_folder("copy"))
    assert call(copy, "history", all=True) == call(folder, "history", all=True)
    assert step(copy, "next") == step(folder, "next")


def test_a_push_never_overwrites_what_it_did_not_put_there(folder, make_folder, server, tmp_path):
    def assert_refused(who, words):
        before = server.refs()
        with pytest.raises(RefusedError, match=words):
            push(who, server.url)
        assert server.refs() == before and words in backup.last(str(who.store))["error"]

    folder.init()
    foreign = server.git("commit-tree", "-m", "mine", server.git("mktree", input=""))
    server.git("update-ref", "refs/heads/trunk", foreign)
    assert_refused(folder, "not a statevcs backup")
    assert workspace(folder).settings.remote_url is None
    server.git("update-ref", "-d", "refs/heads/trunk")
    push(folder, server.url)
    assert_refused(make_folder("other").init(), "another store")

    server.git("update-ref", "refs/tags/theirs", foreign)
    assert_refused(folder, "something other than statevcs")
    server.git("update-ref", "-d", "refs/tags/theirs")
    server.git("update-ref", "refs/heads/trunk", foreign)
    step(folder, "one")
    assert push(folder, str(server.path))["sent"] and server.refs()["refs/heads/trunk"] == foreign

    cloned, copied = clone(server.url, make_folder("cloned")), make_folder("copied")
    shutil.copytree(folder.path, copied.path, dirs_exist_ok=True)
    step(copied, "on the copy")
    push(copied)
    assert_refused(folder, "a clone or a copy")
    step(cloned, "on the clone")
    assert_refused(cloned, "a clone or a copy")


@pytest.mark.parametrize("server", ["git", "http"], indirect=True)
def test_of_two_pushes_at_once_the_slower_changes_nothing(folder, make_folder, server, monkeypatch):
    push(folder.init(), server.url)
    rival = clone(server.url, make_folder("rival"))
    step(folder, "slow")
    call(folder, "tag", name="slow")
    step(rival, "fast")
    call(rival, "tag", name="fast")
    snapshot = backup._snapshot

    def overtaken(*arguments):
        monkeypatch.setattr(backup, "_snapshot", snapshot)
        push(rival)
        return snapshot(*arguments)

    monkeypatch.setattr(backup, "_snapshot", overtaken)
    with pytest.raises(StatevcsError, match="stale info"):
        push(folder)
    assert_mirrored(rival, server)


@pytest.mark.parametrize("hook", ["pre-receive", "post-receive"])
def test_a_push_that_hangs_holds_nothing_up_and_one_that_is_killed_wedges_nothing(
    folder, make_folder, server, spawn, hook
):
    folder.init()
    step(folder, "one")
    push(folder, server.url)
    before = server.refs()
    step(folder, "two")
    server.hold_at(hook)
    pushing = spawn(folder.command("push"), start_new_session=True, stdin=subprocess.DEVNULL)
    wait_for(server.is_holding)
    step(folder, "three")
    call(folder, "undo")
    set_values(folder, {"keep.max_steps": 1})
    assert upkeep.gc(workspace(folder), Caller())["expired"]
    os.killpg(pushing.pid, signal.SIGKILL)
    pushing.wait()
    server.release(reject=hook == "pre-receive")
    wait_for(lambda: not server.is_holding())

    assert (server.refs() == before) == (hook == "pre-receive")
    assert clone(server.url, make_folder("copy")).read("a.txt") == ("one" if hook == "pre-receive" else "two")
    assert push(folder)["sent"]
    assert_mirrored(folder, server)
    assert not list((folder.store / "tmp").iterdir())


def test_a_push_still_sends_what_was_pruned_after_it_began(folder, make_folder, server, monkeypatch):
    folder.init()
    for number in range(3):
        step(folder, str(number))
    snapshot, history = backup._snapshot, call(folder, "history")

    def pruned_meanwhile(*arguments):
        taken = snapshot(*arguments)
        set_values(folder, {"keep.max_steps": 1})
        assert upkeep.gc(workspace(folder), Caller())["expired"]
        return taken

    monkeypatch.setattr(backup, "_snapshot", pruned_meanwhile)
    push(folder, server.url)
    assert call(clone(server.url, make_folder("copy")), "history") == history


def test_a_silent_server_is_given_up_on_and_a_stopped_clone_leaves_nothing(folder, spawn, tmp_path):
    folder.init()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/backup.git"
        silent.settimeout(30)
        cloner = spawn([*PROGRAM, "clone", url, tmp_path / "new"], stderr=subprocess.PIPE)
        with silent.accept()[0]:
            family = psutil.Process(cloner.pid).children(recursive=True)
            cloner.terminate()
            assert cloner.wait(30) == 130 and not (tmp_path / "new").exists()
            wait_for(lambda: all(is_gone(member.pid) for member in family))
        with pytest.raises(StatevcsError, match="no answer for"):
            push(folder, url, auto=True, patience=0.5)


@over_http
def test_the_daemon_backs_up_by_itself_retries_and_never_shows_the_password(folder, server, scratch_home):
    folder.init()
    assert backup.last(str(folder.store)) is None
    server.path.rename(away := server.root / "away")
    set_values(folder, {"remote.url": server.url, "remote.every": "300ms"})
    folder.start()
    wait_for(lambda: backup.last(str(folder.store))["error"])
    failing = folder.run("status").stdout
    assert "none yet" in failing and "the last attempt failed" in failing and PASSWORD not in failing
    away.rename(server.path)
    folder.write("a.txt", "one")
    wait_for(lambda: backup.last(str(folder.store))["id"] == 2)
    shown = folder.status()["backup"]
    assert (shown["url"], shown["error"]) == (f"http://***@{server.host}/backup.git", None)
    assert abs(datetime.fromisoformat(shown["time"]).timestamp() - time.time()) < 120
    folder.stop()
    assert_mirrored(folder, server)
    assert files_holding(PASSWORD, folder.path, scratch_home) == ["config.toml"]
    folder.run("push", "--auto", env={**os.environ, "PATH": ""})  # with nothing new, it needs no git


@over_http
def test_no_error_holds_the_password_and_no_url_runs_a_command(folder, server, tmp_path, monkeypatch):
    folder.init()
    for url in (
        f"http://me:wrong-{PASSWORD}@{server.host}/backup.git",
        f"http://me:{PASSWORD}@{server.host}/missing.git",
        f"http://{PASSWORD}@{server.host}/backup.git",
        f"unknown://me:{PASSWORD}@{server.host}/backup.git",
    ):
        monkeypatch.setenv("GIT_TRACE", "1")
        with pytest.raises(StatevcsError) as pushing:
            push(folder, url, auto=True)
        monkeypatch.setenv("GIT_TERMINAL_PROMPT", "0")
        with pytest.raises(StatevcsError) as fetching:
            cloning.clone(url, str(tmp_path / "new"), None, no_progress, 60)
        assert PASSWORD not in f"{pushing.value} {fetching.value}"
    assert files_holding(PASSWORD, folder.path) == []
    assert PASSWORD not in folder.run("clone", "new", server.url, status=2).stderr

    marker = tmp_path / "ran"
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "ext:file")
    for url in (f"ext::touch {marker}", f"--upload-pack=touch {marker}", "", str(folder / "inside.git")):
        with pytest.raises(StatevcsError):
            push(folder, url)
        with pytest.raises(StatevcsError):
            cloning.clone(url, str(tmp_path / "new"), None, no_progress, 60)
    set_values(folder, {"remote.url": f"ext::touch {marker}"})
    folder.run("push", "--auto", status=2)
    assert "ext::" in backup.last(str(folder.store))["error"] and not marker.exists()


def test_pieces_of_a_password_that_git_cut_up_are_masked():
    url = "https://me:first@second/th%69rd@host/x.git"
    said = without_secrets(f"no host second; bad port 'first'; path /third, in {url}", url)
    assert said == "no host ***; bad port '***'; path /***, in https://***@host/x.git"


@over_http
def test_the_users_git_gives_credentials_but_does_not_change_what_is_sent(
    folder, make_folder, server, scratch_home, tmp_path, monkeypatch
):
    folder.init()
    call(folder, "tag", name="good")
    marker, hooks = tmp_path / "ran", tmp_path / "hooks"
    hooks.mkdir()
    for name in ("pre-push", "reference-transaction", "askpass"):
        (hooks / name).write_text(f"#!/bin/sh\ntouch {marker}; exit 1\n")
        (hooks / name).chmod(0o755)
    monkeypatch.setenv("GIT_ASKPASS", str(hooks / "askpass"))
    with pytest.raises(StatevcsError, match="prompts disabled"):
        push(folder, f"http://{server.host}/backup.git", auto=True)

    (scratch_home / ".gitconfig").write_text(
        f'[credential]\nhelper = "!f() {{ echo username=me; echo password={PASSWORD}; }}; f"\n'
        f'[url "http://{server.host}/"]\ninsteadOf = vault:\n'
        f"[core]\nhooksPath = {hooks}\nautocrlf = true\n[safe]\nbareRepository = explicit\n"
        "[push]\ngpgSign = true\nfollowTags = true\npushOption = x\ndefault = nothing\nnegotiate = true\n"
        "recurseSubmodules = only\n[fetch]\nprune = true\npruneTags = true\n[pack]\nindexVersion = 1\n"
    )
    for name in ("DIR", "NAMESPACE", "OBJECT_DIRECTORY", "COMMON_DIR", "WORK_TREE", "SHALLOW_FILE"):
        monkeypatch.setenv(f"GIT_{name}", str(tmp_path / "elsewhere"))
    push(folder, "vault:backup.git", auto=True)
    assert_mirrored(folder, server)
    assert refs(clone("vault:backup.git", make_folder("copy"))) == refs(folder)
    assert not marker.exists()


def rewrite_manifest(server, name, edit):
    content = edit(server.git("show", f"{MANIFEST}:{name}")) + "\n"
    blob = server.git("hash-object", "-w", "--stdin", input=content)
    rows = [row for row in server.git("ls-tree", MANIFEST).splitlines() if not row.endswith(name)]
    tree = server.git("mktree", input="\n".join([*rows, f"100644 blob {blob}\t{name}\n"]))
    server.git("update-ref", MANIFEST, server.git("commit-tree", "-m", "edited", tree))


def test_clone_refuses_what_it_cannot_bring_back_and_leaves_nothing(folder, server, tmp_path):
    empty, new, store = tmp_path / "empty", tmp_path / "new", tmp_path / "store"
    empty.mkdir(0o750)

    def assert_refused(kind, words):
        for target, outside in ((empty, None), (new, str(store))):
            with pytest.raises(kind, match=words):
                cloning.clone(server.url, str(target), outside, no_progress, 60)
        assert not new.exists() and not store.exists() and not list(empty.iterdir())
        assert [place.folder for place in locate.registered()] == [str(folder.path)]

    folder.init()
    step(folder, "one")
    assert_refused(RefusedError, "not a statevcs backup")
    git(folder.store, "push", server.url, "main")
    assert_refused(RefusedError, "not a statevcs backup")
    server.git("update-ref", "-d", "refs/heads/main")
    push(folder, server.url)
    good = server.refs()[MANIFEST]
    for name, edit, kind, words in (
        ("backup.json", lambda text: text.replace('"format": 1', '"format": 7'), RefusedError, "format 7"),
        ("backup.json", lambda text: text[:20], DamagedError, "doesn't read"),
        ("refs", lambda text: f"{text}\n{text[:40]} refs/tags/../../config", DamagedError, "not allowed"),
        ("refs", lambda text: f"{text}\n{'1' * 40} refs/tags/missing", DamagedError, "doesn't read"),
    ):
        rewrite_manifest(server, name, edit)
        assert_refused(kind, words)
        if words == "format 7":
            with pytest.raises(RefusedError, match=words):
                push(folder)
        server.git("update-ref", MANIFEST, good)

    before = folder.picture()
    assert "not an empty folder" in folder.run("clone", server.url, folder.path, status=1).stderr
    with pytest.raises(RefusedError, match="not an empty folder"):
        cloning.clone(server.url, str(new), str(folder.store), no_progress, 60)
    assert folder.picture() == before and not new.exists()

    settings = {"settings": {"reload.after": "false", "remote.every": "1s", "keep.days": 9}}
    rewrite_manifest(server, "backup.json", lambda text: json.dumps(json.loads(text) | settings))
    folder.run("clone", server.url, empty, "--store", store)
    assert os.listdir(empty) == ["a.txt"] and locate.find(str(empty)).store == str(store)
    assert config.load(str(store / "config.toml")) == config.Settings(keep_days=9, remote_url=server.url)


def test_a_damaged_store_does_not_take_the_backups_good_copy_with_it(folder, make_folder, server):
    folder.init()
    lost = step(folder, "precious")
    step(folder, "later")
    push(folder, server.url)
    os.unlink(workspace(folder).store.objects.loose_path(loose.oid_of("blob", b"precious")))
    assert folder.json("check", "--repair", status=3)["lost"] == [lost]
    with pytest.raises(RefusedError, match=f"lost @{lost} to damage"):
        push(folder, auto=True)
    copy = clone(server.url, make_folder("copy"))
    call(copy, "undo")
    assert copy.read("a.txt") == "precious"
    folder.run("push", "--drop-lost")
    assert_mirrored(folder, server)
    step(folder, "goes on")
    assert push(folder)["sent"]


@over_http
def test_thousands_of_refs_and_a_large_file_make_the_trip(folder, make_folder, server):
    folder.init()
    large = bytes(33 << 20)
    step(folder, large, "large")
    store = workspace(folder).store
    main = store.head().main
    saves = {f"refs/tags/s{n}": store.write_save(Save(f"s{n}", main, main.time + n, "")) for n in range(2000)}
    store.objects.flush()
    (folder.store / "packed-refs").write_bytes(list_refs(saves))
    copy, heard = make_folder("copy"), set()
    backup.push(workspace(folder), Caller(progress=lambda what, *_: heard.add(what)), server.url)
    cloning.clone(server.url, str(copy.path), None, lambda what, *_: heard.add(what), 60)
    assert {"Writing objects", "Receiving objects"} <= heard, "a long transfer would be taken for a hang"
    assert refs(copy) == refs(folder) and (copy / "large").read_bytes() == large
    objects, oid = workspace(copy).store.objects, loose.oid_of("blob", large)
    assert list(objects.loose_files()) == [oid] and not objects.is_packed(oid)
    store.move("untag", dict.fromkeys(list(saves)[::20]))
    push(folder)
    assert_mirrored(folder, server)


def test_pruning_does_not_make_a_push_send_the_whole_folder_again(folder, make_folder, server):
    server.git("config", "receive.unpackLimit", "1")
    folder.init()
    step(folder, os.urandom(1 << 20), "sub/photo")
    for number in range(3):
        step(folder, str(number))
    push(folder, server.url)
    set_values(folder, {"keep.max_steps": 1})
    assert upkeep.gc(workspace(folder), Caller())["expired"]
    step(folder, "after")
    push(folder)
    assert sum(pack.stat().st_size for pack in server.path.glob("objects/pack/*.pack")) < 1.1 * (1 << 20)
    assert server.git("rev-list", "--count", MANIFEST) == "1"
    server.git("gc", "--prune=now")
    assert clone(server.url, make_folder("copy")).picture() == folder.picture()
