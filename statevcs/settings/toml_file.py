"""Reads a TOML file as people save it, and explains a mistake in its syntax."""

from __future__ import annotations

import re

from statevcs.errors import SettingsError
from statevcs.settings.units import CURLY_QUOTES


def text(data: bytes) -> str:
    """TOML as editors save it: with a byte-order mark, in UTF-16, with any line ends."""
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        encoding = "utf-32" if data.startswith(b"\xff\xfe\0\0") else "utf-16"
    else:
        encoding = "utf-16-be" if data[:1] == b"\0" else "utf-16-le" if data[1:2] == b"\0" else "utf-8-sig"
    try:
        return re.sub("\r\n?", "\n", data.decode(encoding))
    except UnicodeDecodeError as error:
        number = data.count(b"\n", 0, error.start) + 1
        raise SettingsError(f"line {number} is not UTF-8", "save the file as UTF-8") from None


def document(data: bytes) -> dict[str, object]:
    import tomllib

    source = text(data)
    try:
        return tomllib.loads(source)
    except ValueError as error:
        found = re.search(r"at line (\d+)", str(error))
        lines = source.rstrip("\n").split("\n")
        line = lines[min(int(found[1]), len(lines)) - 1] if found else lines[-1]
        raise SettingsError(f"is not valid TOML: {error}", _syntax_hint(line)) from None


def _syntax_hint(line: str) -> str:
    """The line itself is never quoted: it may hold a password."""
    for sign, hint in (
        (f"[{CURLY_QUOTES}]", 'that line has curly quotes: replace them with straight ones (")'),
        ("[\xa0\u2009\u200b\u202f\ufeff]", "that line has an invisible character: type its spaces again"),
        (r'"[^"]*\\[^"\\]', "a backslash is kept as it is only in 'single quotes'"),
        (r"=\s*(?![\d_]+\s*(#|$))[^\s\"'\[{]", 'put the value in quotes, as in reload.timeout = "30s"'),
        (r"^\s*[\w.]+\s*:", "write KEY = VALUE, with an equals sign"),
    ):
        if re.search(sign, line):
            return hint
    return "correct it in an editor, or delete the file to get the defaults"
