from types import SimpleNamespace

import pytest
from content_samples import as_bytes

from statevcs.history import contents
from statevcs.model import Change, Entry

# A store in which each content is its own id.
STORE = SimpleNamespace(size=len, read=bytes)


def edit(path, old, new, mode=0o644):
    return Change(path, Entry("file", as_bytes(old), 0o644), Entry("file", as_bytes(new), mode))


@pytest.mark.parametrize(
    ("entry", "path", "old", "new"),
    [
        ("s.json:window.*", "s.json", {"window": {"x": 1}, "a": 1}, {"window": {"x": 2, "y": 3}, "a": 1}),
        ("s.json:window.*", "sub/s.json", {"a": 1}, {"window": {"x": 2}, "a": 1}),
        ("s.json:window.*", "s.json", {"window.zoom": 1}, {"window.zoom": 2}),
        ("s.json:window", "s.json", {"window": [1]}, {}),
        ("s.json:tabs.scroll", "s.json", {"tabs": [{"scroll": 1}]}, {"tabs": [{"scroll": 2}]}),
        ("s.json:tabs.*.scroll", "s.json", {"tabs": [{"scroll": 1}]}, {"tabs": [{"scroll": 2}]}),
        ("s.json:*_at", "s.json", {"seen_at": 1}, {"seen_at": 2}),
        ("s.json:other", "s.json", '{"a":1,"b":2}', '{ "b": 2, "a": 1.0 }'),
        ("Preferences:a:b", "Preferences", {"a:b": 1}, {"a:b": 2}),
        ("*.toml:ui", "a/b.toml", 'a = 1\n[ui]\nc = "#fff"\n', 'a = 1\n[ui]\nc = "#000"\n'),
        ("p.ini:recent.last", "p.ini", "[recent]\nlast=a\nn=1\n", "[recent]\r\nlast = b\r\nn=1\r\n"),
        ("app.conf:Main Window", "app.conf", "; a\n[Main Window]\nw=1\n", "; a\n[Main Window]\nw=2\n"),
        ("conf/:ui.size", "conf/a.yml", "ui:\n  size: 1 # px\n", "ui:\n  size: 2 # px\n"),
    ],
)
def test_a_change_in_a_passive_part_alone_means_the_same(entry, path, old, new):
    assert contents.same_meaning(STORE, edit(path, old, new), [entry])
    assert not contents.same_meaning(STORE, edit(path, old, new), [])
    assert not contents.same_meaning(STORE, edit(path, old, new), [f"elsewhere{entry}".replace("*.", "x.")])
    assert not contents.same_meaning(STORE, edit(path, old, new, mode=0o600), [entry])


@pytest.mark.parametrize(
    ("entry", "old", "new"),
    [
        ("a.json:window.*", {"window": {"x": 1}, "a": 1}, {"window": {"x": 2}, "a": 2}),
        ("a.json:window.*", {"window": {"x": 1}}, {"window": 5}),
        ("a.json:window", {"windows": 1}, {"windows": 2}),
        ("a.json:tabs.scroll", {"tabs": [{"scroll": 1}]}, {"tabs": [{"scroll": 1}, {"scroll": 1}]}),
        ("a.json:*.seen", {}, {"bob": {}}),
        ("a.json:x", '{"x": 1} // a', '{"x": 2} // b'),
        ("a.json:x", '{"a": 1, "a": 3}', '{"a": 2, "a": 3}'),
        ("a.json:x", '{"x": 1}', '{"x": '),
        ("a.toml:x", "x = 1 # a", "x = 2 # b"),
        ("a.toml:x", "a = 1", "a = 1.0"),
        ("a.ini:s.x", "[s]\nv=1.1\n", "[s]\nv=1.10\n"),
        ("a.ini:s.x", "[s]\nv=1\nv=3\n", "[s]\nv=2\nv=3\n"),
        ("a.ini:s.x", "[s]\nKey=1\n", "[s]\nkey=1\n"),
        ("a.ini:s.x", "[s]\n;a\n", "[s]\n;b\n"),
        ("a.yaml:x", "a: &p 1\nb: 2\nc: *p\n", "a: 1\nb: &p 2\nc: *p\n"),
        ("a.yaml:x", "a: 1\n", "a: '1'\n"),
        ("a.txt:x", "x\n", "y\n"),
    ],
)
def test_any_other_change_is_one(entry, old, new):
    assert not contents.same_meaning(STORE, edit(entry.partition(":")[0], old, new), [entry])


@pytest.mark.parametrize(
    ("path", "old", "new", "parts"),
    [
        ("s.json", {"w": {"x": 1, "y": 1}, "a": 1}, {"w": {"x": 2, "y": 1}}, ["/s.json:w.x", "/s.json:a"]),
        ("d/s.json", {"t": [{"n": 1}], "r": []}, {"t": [{"n": 2}], "r": [1]}, ["d/s.json:t.n", "d/s.json:r"]),
        ("!a:[1].json", {"*?": 1}, {"*?": 2}, [r"/!a\:\[1\].json:\*?"]),
        ("p.ini", "[a]\nb=1\n", "[a]\nb=2\n", ["/p.ini:a.b"]),
        ("s.json", "[1]", "[1, 2]", None),
        ("s.json", "{} // a", "{} // b", None),
        ("a.txt", "a", "b", None),
    ],
)
def test_the_parts_that_differ_are_named_as_the_setting_takes_them(path, old, new, parts):
    assert contents.differing_parts(STORE, edit(path, old, new)) == parts
    assert not parts or contents.same_meaning(STORE, edit(path, old, new), parts)
