"""Defaults for each family of devices, which a tuning file overrides for an exact device and problem."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Family:
    work_group: int
    registers: int
    """The 32-bit running totals that one work-item may hold before occupancy suffers."""
    tile_kib: int
    """The local memory for a staged tile; 0 where local memory is only more global memory."""
    team: int
    """The most work-items that share one window."""


# Only the NVIDIA row comes from measurements. The others follow their vendors' wave sizes and register files.
FAMILIES = {
    "nvidia": Family(work_group=128, registers=96, tile_kib=16, team=256),
    "amd": Family(work_group=256, registers=64, tile_kib=16, team=256),
    "intel": Family(work_group=128, registers=48, tile_kib=16, team=128),
    "adreno": Family(work_group=128, registers=32, tile_kib=8, team=128),
    "mali": Family(work_group=64, registers=24, tile_kib=0, team=64),
    "cpu": Family(work_group=32, registers=16, tile_kib=0, team=1),
    "other": Family(work_group=64, registers=32, tile_kib=8, team=64),
}
