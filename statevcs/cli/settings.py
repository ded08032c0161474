"""The command that reads and changes settings: config."""

from __future__ import annotations

import contextlib
import json
import shlex

import click

from statevcs.cli import completion
from statevcs.cli.invocation import Invocation, json_option, pass_invocation
from statevcs.errors import SettingsError, StatevcsError


def settings_path(run: Invocation) -> str:
    from statevcs.settings.config import path_in

    return path_in(run.place.store)


def show_values(run: Invocation, values: dict[str, object]) -> None:
    for key, value in values.items():
        run.console.say(
            f"{key} is not set" if value is None else f"{key} = {json.dumps(value, ensure_ascii=False)}"
        )


def put_in_force(run: Invocation, keys: list[str]) -> None:
    run.tell_daemon("reload")
    if "ignore" in keys:
        # Recorded at once, new rules are no part of the next step, whose undo would report what they hide.
        with contextlib.suppress(StatevcsError, OSError):
            run.call("snapshot")


def _changed(run: Invocation, key: str) -> None:
    from statevcs.settings import config as settings

    put_in_force(run, [key])
    try:
        value = settings.get(settings_path(run), key)
    except SettingsError as error:
        run.console.result({"key": key, "value": None})
        run.console.warn(f"{key} was changed, but the settings are still not in force: {error.message}")
    else:
        run.console.result({"key": key, "value": value})
        show_values(run, {key: value})


@click.group()
def config() -> None:
    """Read and change the settings.

    They are kept in config.toml in the store. A running daemon has a change by the time this returns.
    """


@config.command("get")
@click.argument("key", shell_complete=completion.setting_keys)
@json_option
@pass_invocation
def get(run: Invocation, key: str) -> None:
    """Print one setting; a list, one item a line."""
    from statevcs.settings import config as settings

    value = settings.get(settings_path(run), key)
    run.console.result({"key": key, "value": value})
    for item in value if isinstance(value, list) else [] if value is None else [value]:
        run.console.say(str(item))


@config.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("key", shell_complete=completion.setting_keys)
@click.argument("words", metavar="VALUE...", nargs=-1, required=True)
@json_option
@pass_invocation
def set_(run: Invocation, key: str, words: tuple[str, ...]) -> None:
    """Change one setting. A list takes several values, and is replaced."""
    from statevcs.settings import config as settings

    before = None
    with contextlib.suppress(SettingsError):  # this must be able to mend a bad file
        before = settings.get(settings_path(run), key)
    settings.set_value(settings_path(run), key, words)
    _changed(run, key)
    if isinstance(before, list) and (dropped := [item for item in before if item not in words]):
        run.console.note(f"note: the list was replaced, and no longer has {shlex.join(dropped)}")


@config.command("unset")
@click.argument("key", shell_complete=completion.setting_keys)
@json_option
@pass_invocation
def unset(run: Invocation, key: str) -> None:
    """Put one setting back to its default."""
    from statevcs.settings import config as settings

    settings.unset(settings_path(run), key)
    if key in settings.KEYS:
        _changed(run, key)
    else:
        run.tell_daemon("reload")


@config.command("list")
@json_option
@pass_invocation
def list_(run: Invocation) -> None:
    """Print every setting."""
    from statevcs.settings import config as settings

    values = settings.listing(settings_path(run))
    run.console.result(values)
    show_values(run, values)
