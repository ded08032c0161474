"""TOML, compared by key."""

from __future__ import annotations

import tomllib
from collections.abc import Iterator

from statevcs.history.formats.contract import KIB, MIB, DiffLine, Format, MalformedError, UnreadableError
from statevcs.history.formats.decoding import decode, with_newline
from statevcs.history.formats.tree_wording import diff_lines, phrases
from statevcs.history.formats.trees import Tree


def _parse(text: str) -> Tree:
    # tomllib's time and memory grow with the square of a dotted key's length.
    text = with_newline(text, "\n")
    if any(line.rpartition("=")[0].count(".") > 500 or _is_deep_table(line) for line in text.split("\n")):
        raise UnreadableError("nested too deeply")
    try:
        return _as_tree(tomllib.loads(text))
    except RecursionError:
        raise UnreadableError("nested too deeply") from None
    except ValueError as error:
        raise MalformedError(str(error)) from None


def _is_deep_table(line: str) -> bool:
    return line.count(".") > 500 and line.lstrip().startswith("[")


def _as_tree(value: object) -> Tree:
    if isinstance(value, dict):
        return {key: _as_tree(field) for key, field in value.items()}
    if isinstance(value, list):
        return [_as_tree(item) for item in value]
    return value if isinstance(value, str | bool) else str(value).encode()


def _summarize(old: bytes, new: bytes, secret: bool) -> list[str]:
    found = phrases(_parse(decode(old).text), _parse(decode(new).text), secret)
    return found or ["comments or formatting changed"]


def _compare(old: bytes, new: bytes) -> Iterator[DiffLine]:
    return diff_lines(_parse(decode(old).text), _parse(decode(new).text))


# The parser is pure Python, hence the low limits.
FORMAT = Format("TOML", _summarize, 32 * KIB, _compare, 2 * MIB, _parse)
