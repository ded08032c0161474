"""The command that begins a turn: mark."""

from __future__ import annotations

import click

from statevcs.cli.invocation import Invocation, json_option, pass_invocation
from statevcs.replies import Marked


@click.command()
@click.option("-m", "--message", metavar="TEXT", default="", help="What the turn is to do.")
@json_option
@pass_invocation
def mark(run: Invocation, message: str) -> None:
    """Begin a turn: steps that undo --turn takes back together.

    A turn lasts until the next mark, and needs no end.
    """
    reply: Marked = run.call("mark", message=message)
    run.console.result(reply)
    run.console.say(f"A turn begins at @{reply['current']}" + f": {reply['text']}" * bool(reply["text"]))
    run.console.warn(*reply["warnings"])
