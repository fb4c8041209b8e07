"""``poolkit devices``."""

from rich.console import Console
from rich.table import Table

from poolkit.api.backends import survey


def devices() -> None:
    """List the devices that can be used, and say how to get the others."""
    found, missing = survey()
    table = Table("Device", "Usable", "Details")
    for device in found:
        table.add_row(device.name, "yes", device.description)
    for backend, reason in missing.items():
        table.add_row(backend, "no", reason, style="dim")
    Console(markup=False).print(table)
