"""The command that shows who holds the cores."""

from dataclasses import asdict

from typer import Typer

from visoc.cli import display
from visoc.cli.options import JsonPath

app = Typer()


@app.command()
def cores(json: JsonPath = None) -> None:
    """List the cores, the process whose Device holds each, and its memory."""
    from visoc.base.threads import usable_cpus
    from visoc.runtime.claims import core_holders

    held = core_holders()
    holders = {cpu: held.get(cpu) for cpu in sorted({*usable_cpus(), *held})}
    if json:
        display.write_json(json, [{"cpu": cpu, "holder": holder and asdict(holder)} for cpu, holder in holders.items()])
    if json == "-":
        return
    rows = []
    for cpu, holder in holders.items():
        megabytes = f"{holder.resident_bytes / 1e6:.0f}" if holder and holder.resident_bytes else ""
        rows.append((str(cpu), holder.program if holder else "free", str(holder.process) if holder else "", megabytes))
    display.table(("CPU", "held by", "process", "resident MB"), rows, 2)
