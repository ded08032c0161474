"""The matcher, held against git's own."""

import random
import subprocess
import tomllib

import pytest
import tomli_w

from statevcs.settings.patterns import Patterns, exactly, is_pattern

GLOBS = [
    "*",
    "**",
    "a",
    "b",
    "a*",
    "*b",
    "*a*b",
    "?",
    "??",
    "[ab]",
    "[!a]*",
    "[a-b]b",
    "[[:digit:]]",
    r"\*",
    "[]]",
]
FOLDERS = ["a", "b", "a/a", "a/b", "a/b/a", "b/ab", "b/ab/b"]
FILES = [
    f"{folder}/{name}".lstrip("/")
    for folder in ["", *FOLDERS]
    for name in ("bb", "aab", "1", "*", "]", "x\ny")
]


def random_line(chance):
    names = chance.choices(GLOBS, k=chance.choice([1, 1, 2, 3, 4]))
    if len(names) > 1 and names[-1] == "**":
        names.append("*")  # a trailing `**` is the one difference
    return (
        chance.choice(["", "", "!"])
        + chance.choice(["", "", "/"])
        + "/".join(names)
        + chance.choice(["", "", "/"])
    )


def test_random_lists_hide_what_git_hides(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    chance, asked, expected = random.Random(1), [], set()
    for number in range(150):
        lines = tuple(random_line(chance) for _ in range(chance.randint(1, 4)))
        for folder in FOLDERS:
            (tmp_path / str(number) / folder).mkdir(parents=True)
        (tmp_path / str(number) / ".gitignore").write_text("\n".join(lines))
        rules = Patterns(lines)
        asked += [f"{number}/{path}" for path in FOLDERS + FILES]
        expected |= {f"{number}/{path}" for path in FOLDERS + FILES if rules.cover(path, path in FOLDERS)}
    command = ["git", "-C", tmp_path, "check-ignore", "-z", "--stdin"]
    hidden = subprocess.check_output(command, input="\0".join(asked), text=True).split("\0")[:-1]
    assert set(hidden) == expected
    assert len(asked) / 10 < len(expected) < len(asked) * 0.9


def test_a_trailing_double_star_takes_the_folder_too_but_no_file_of_that_name():
    rules = Patterns(("cache/**",))
    assert rules.match("cache", True) and rules.match("cache/a/b", False)
    assert not rules.match("cache", False) and not rules.cover("in/cache/a", False)


@pytest.mark.parametrize(
    ("line", "path", "end"),
    [
        ("*a" * 8 + "*b", "a" * 80, "b"),
        ("*[a]" * 100 + "*?b", "a" * 254, "b"),
        ("**/a/" * 30 + "b", "a/" * 199 + "a", "/b"),
        ("**/*a*a*a*a/" * 20 + "**/b", "/".join(["a" * 19] * 200), "/b"),
        ("**/" * 500 + "b", "a/" * 199 + "a", "/b"),
    ],
    ids=range(5),
)
def test_patterns_that_would_backtrack_for_years_are_answered(line, path, end):
    assert not Patterns((line,)).cover(path, False)
    assert Patterns((line,)).cover(path + end, False)


@pytest.mark.parametrize(
    "line", ["", "# note", "!", "/", "[a", "[z-a]", "a\\", "[[:nothing:]]", "[" * 5000], ids=range(9)
)
def test_a_line_that_can_never_match_is_no_pattern_and_hides_nothing(line):
    assert not is_pattern(line)
    assert not Patterns((line,)).cover(line or "a", False)


def test_trailing_spaces_count_only_when_escaped():
    assert Patterns(("a  ",)).match("a", False) and Patterns(("a\\ ",)).match("a ", False)


@pytest.mark.parametrize(
    "path", ["a b", "a ", "a\t", "*", "[a]/b?", "a\\", "a\\ ", "!a", "#a", "x\ny", "caf\udce9"], ids=ascii
)
def test_the_pattern_for_a_path_matches_it_and_fits_in_the_settings(path):
    line = tomllib.loads(tomli_w.dumps({"line": exactly(path)}).encode().decode())["line"]
    assert "\n" not in line
    assert Patterns((line,)).match(path, False)
    assert not any(Patterns((line,)).match(other, False) for other in ("a", "a/bc", f"b/{path}", f"{path}b"))
