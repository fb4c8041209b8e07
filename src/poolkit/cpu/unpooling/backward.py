"""The gradient of max unpooling."""

from dataclasses import dataclass, replace

from poolkit.core.integers import ceil_div
from poolkit.core.window import Window
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import U8, Value
from poolkit.cpu.runtime.job import Plan
from poolkit.cpu.unpooling import bands, indices, tiled
from poolkit.cpu.unpooling.bands import Band, Bands
from poolkit.ops.unpooling.problem import Unpooling, UnpoolingBackward

#: From so many outputs for an input, it is quicker to pick cells than to copy them all.
_SPARSE = 12


@dataclass(frozen=True)
class Collect:
    """A band of the gradient is copied to scratch. In reverse, each input takes its cell and leaves a zero.

    So of repeated indices the last has the gradient. The halo after the band goes first, and keeps nothing.
    """

    bands: Bands
    sparse: bool
    """Whether to copy only the cells that the band's indices name."""

    @property
    def name(self) -> str:
        return f"{self.bands.name}_backward"

    def build(self, b: KernelBuilder) -> None:
        walk, pixel_bytes, copy = self.bands, self.bands.pixel_bytes(b), b.scratch + b["copy"]
        zero = b.constant(walk.cell, 0)
        b.scratch.store(zero)
        for band in walk.each(b):
            top, bottom = walk.start(b, band.first), walk.reach(b, band.last)
            source = tiles.address(b, "dst", 0, n=band.n, c=band.c) + top * pixel_bytes
            self._copy(b, band, (top, bottom), source, copy)
            cuts = [band.last, band.first]
            if walk.overlap:
                cuts = [
                    (band.last + b["halo"]).min(b["band_stop"]),
                    band.last,
                    band.first + b["halo"],
                    band.first,
                ]
            for number, stretch in bands.stretches(b, band, cuts):
                for chunk in walk.chunks(
                    b, stretch, (top, bottom), bands.spare_offset(b, copy), backward=True
                ):
                    if walk.overlap:
                        with b.when(number.eq(0)):
                            for _, cell in walk.moves(b, chunk):
                                (copy + cell).store(zero)
                    with b.when(number >= walk.overlap):
                        for own, cell in walk.moves(b, chunk, backward=True):
                            (chunk.values + own).store((copy + cell).load(walk.cell))
                            (copy + cell).store(zero)

    def _copy(
        self, b: KernelBuilder, band: Band, pixels: tuple[Value, Value], source: Pointer, copy: Pointer
    ) -> None:
        walk, size = self.bands, (pixels[1] - pixels[0]) * self.bands.pixel_bytes(b)
        if not self.sparse:
            for at, width in b.cover(size, 64):
                (copy + at).store((source + at).load(U8, width))
            return
        with b.when(size > 0):
            for chunk in walk.chunks(b, band, pixels, 0, backward=True):
                for _, cell in walk.moves(b, chunk):
                    (copy + cell).store((source + cell).load(walk.cell))


def _collect(layer: Unpooling, whole_planes: bool) -> Plan:
    walk, parameters, items, scratch, band_bytes = bands.schedule(layer, whole_planes)
    copy = ceil_div(scratch, 64) * 64
    return Plan(
        Collect(walk, layer.dst.size >= _SPARSE * layer.src.size),
        parameters | {"copy": copy},
        items,
        indices.cost(layer),
        copy + band_bytes,
    )


def plans(problem: UnpoolingBackward, region: Window, target: Target) -> list[Plan]:
    layer = replace(problem.forward, inputs=(problem.dst, problem.inputs[1]), outputs=(problem.src,))
    general = _collect(layer, whole_planes=True)
    if tiled.applies(layer):
        return [tiled.plan(layer, target, backward=True), general]
    return [_collect(layer, whole_planes=False), general]
