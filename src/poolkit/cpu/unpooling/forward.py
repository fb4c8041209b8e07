"""Max unpooling on the CPU: the choice of schedule, and the forward pass in bands.

The quick schedules count on indices that point into their own windows, as those of a pooling layer do. If
any points elsewhere, a second kernel redoes the work in the input's row-major order.
"""

from dataclasses import dataclass

from poolkit.core.window import Window, whole
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import U8
from poolkit.cpu.runtime.job import Plan
from poolkit.cpu.unpooling import bands, indices, ordered, tiled
from poolkit.cpu.unpooling.bands import Bands
from poolkit.ops.unpooling.problem import Unpooling


@dataclass(frozen=True)
class Scatter:
    """A band is filled, and then takes the values of the halo before it and its own, in order."""

    bands: Bands

    @property
    def name(self) -> str:
        return self.bands.name

    def build(self, b: KernelBuilder) -> None:
        walk, pixel_bytes = self.bands, self.bands.pixel_bytes(b)
        for band in walk.each(b):
            top, bottom = walk.start(b, band.first), walk.start(b, band.last)
            target = tiles.address(b, "dst", 2, n=band.n, c=band.c) + top * pixel_bytes
            target.fill(b["fill"].to(U8), (bottom - top) * pixel_bytes)
            cuts = [band.first, band.last]
            if walk.overlap:
                cuts = [(band.first - b["halo"]).max(0), band.first, band.last - b["halo"], band.last]
            for _, stretch in bands.stretches(b, band, cuts):
                for chunk in walk.chunks(b, stretch, (top, bottom), bands.spare_offset(b, target)):
                    for own, cell in walk.moves(b, chunk):
                        (target + cell).store((chunk.values + own).load(walk.cell))


def plans(problem: Unpooling, region: Window, target: Target) -> list[Plan]:
    general = ordered.plan(problem, region)
    if target.general or region != whole(problem.dst) or not indices.is_dense(problem):
        return [general]
    if tiled.applies(problem):
        return [tiled.plan(problem, target), general]
    walk, parameters, items, scratch, _ = bands.schedule(problem)
    return [Plan(Scatter(walk), parameters, items, indices.cost(problem), scratch), general]
