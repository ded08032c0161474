"""The command that shows every versioned folder: list."""

from __future__ import annotations

import click

from statevcs import text
from statevcs.cli.invocation import Invocation, json_option, pass_invocation


@click.command("list")
@click.option("--prune", is_flag=True, help="First drop the entries whose store has gone. Deletes no data.")
@json_option
@pass_invocation
def list_(run: Invocation, prune: bool) -> None:
    """List every folder that you version, with its health and size."""
    from statevcs.daemon import census

    dropped = census.prune() if prune else []
    folders = census.take()
    run.console.result({"folders": folders, "dropped": dropped})
    for folder in dropped:
        run.console.say(f"Dropped {folder} from the list")
    if not folders:
        run.console.say("No folders yet; statevcs start DIR adds one")
        return
    run.console.say(f"{'HEALTH':15} {'WATCHED':8} {'SIZE':>10}  FOLDER")
    for each in folders:
        size = "-" if each["size"] is None else text.size(each["size"])
        watched = "yes" if each["watching"] else "no"
        note = "  (service)" * each["service"]
        run.console.say(f"{each['health']:15} {watched:8} {size:>10}  {each['folder']}{note}")
        for name, path in each["places"].items():
            run.console.say(f"{'':36} + {path}  ({name})")
        for detail in filter(None, (each["error"], each["hint"] and f"hint: {each['hint']}")):
            run.console.say(f"    {detail}")
