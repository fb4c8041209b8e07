"""Unpooling by filling the output, and then storing one value at a time.

If indices point into their own windows, bands of the output are independent: each is filled and scattered
into while it is in the first-level cache.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer
from poolkit.cpu.codegen.values import I64, U8, U32, Type, Value
from poolkit.cpu.runtime.status import INVALID, IRREGULAR
from poolkit.cpu.unpooling.rows import row_vectors

_PREFETCH_BYTES = 1024


def _window_cell(b: KernelBuilder, index: Value, at: dict[str, Value]) -> tuple[Value, Value, Value]:
    """The row and column that an index within a window names, and whether they are in the output."""
    down = (index.to(U32) // b["columns_kernel"].to(U32)).to(I64)
    h = at["h"] * b["rows_stride"] - b["rows_before"] + down
    w = at["w"] * b["columns_stride"] - b["columns_before"] + index - down * b["columns_kernel"]
    return h, w, index.within(b["count"]) & h.within(b["rows_size"]) & w.within(b["columns_size"])


@dataclass(frozen=True)
class Banded:
    """For a dense output, as runs of ``pixels * channels`` elements. Channels-first has one channel."""

    cell: Type
    index: Type
    space: str
    channels_last: bool
    pixel: int
    """The step of the index from one pixel to the next."""
    lanes: int
    """How many indices are decoded together: channels, or else neighbours in a row."""

    @property
    def name(self) -> str:
        return f"max_unpool_b{self.cell.bits}_{'nhwc' if self.channels_last else 'nchw'}_bands"

    def build(self, b: KernelBuilder) -> None:
        width = b["columns_size"]
        pixel_bytes = (b["size_c"] if self.channels_last else b.word(1)) * self.cell.size
        for n, plane, band in b.items(b["planes"], b["bands"]):
            # Bands start where windows do, so that only overlapping windows lie across two.
            start = band * b["band_rows"] - b["rows_before"] % b["rows_stride"]
            top, bottom = start.max(0), (start + b["band_rows"]).min(b["rows_size"])
            target = tiles.address(b, "dst", 2, n=n, c=plane, h=top)
            pixels = (bottom - top) * width
            target.fill(b["fill"].to(U8), pixels * pixel_bytes)
            # Every input row belongs to some band, so that every index is looked at.
            first = (top + b["rows_before"] - b["rows_kernel"] + b["rows_stride"]).max(0) // b["rows_stride"]
            last = ((bottom + b["rows_before"] - 1) // b["rows_stride"] + 1).min(b["rows_out"])
            first = top.eq(0).select(0, first)
            last = bottom.eq(b["rows_size"]).select(b["rows_out"], last)
            following = b.variable(pixels * pixel_bytes)
            for h in b.range(first, last):
                # A vector that steps back stores its values again in the same order, so the last still wins.
                for c, w in row_vectors(b, plane, self.channels_last, self.lanes):
                    at = {"n": n, "c": c, "h": h, "w": w}
                    # The next band's lines arrive while this one is done.
                    (target + following).prefetch(write=True)
                    following.set(following + b["output_per_input"] * self.lanes)
                    self._scatter(
                        b, at, target + (at["c"] - plane) * self.cell.size, pixel_bytes, top, pixels
                    )

    def _scatter(
        self, b: KernelBuilder, at: dict[str, Value], band: Pointer, step: Value, top: Value, pixels: Value
    ) -> None:
        """Store those values of a vector that fall within the band."""
        values, indices = tiles.address(b, "src", 0, **at), tiles.address(b, "idx", 1, **at)
        (indices + _PREFETCH_BYTES).prefetch()
        axis = "c" if self.channels_last else "w"
        each = at | {axis: at[axis] + b.iota(self.lanes).to(I64)}
        pixel = self._pixel(b, indices.load(self.index, self.lanes).to(I64), each)
        offset = pixel - top * b["columns_size"]
        here = offset.within(pixels)

        def store(lane: Index) -> None:
            own = band + lane * (self.cell.size * self.channels_last)
            (own + offset.lane(lane) * step).store((values + lane * self.cell.size).load(self.cell))

        with b.when(~(~here).any()):
            for lane in range(self.lanes):
                store(lane)
        with b.when((~here).any(), rare=True):
            lost = ~here & ~self._is_in_window_rows(b, pixel, at["h"])
            b.result.set(b.result | lost.any().select(b.word(INVALID | IRREGULAR), 0))
            with b.when(here.any()):
                for chosen in b.lanes_of(here):
                    store(chosen)

    def _pixel(self, b: KernelBuilder, index: Value, at: dict[str, Value]) -> Value:
        """The pixel of its own plane that an index names; out of range if it names none."""
        if self.space == "window":
            h, w, valid = _window_cell(b, index, at)
            return valid.select(h * b["columns_size"] + w, -1)
        if self.space == "plane":
            return index
        offset = index - at["n"] * b["index_item"] - at["c"] * b["index_channel"]
        return offset if self.pixel == 1 else (offset % self.pixel).eq(0).select(offset // self.pixel, -1)

    def _is_in_window_rows(self, b: KernelBuilder, pixel: Value, h: Value) -> Value:
        """Then an index outside this band is fine, since another band has it."""
        top = h * b["rows_stride"] - b["rows_before"]
        bottom = (top + b["rows_kernel"]).min(b["rows_size"])
        return (pixel >= top.max(0) * b["columns_size"]) & (pixel < bottom * b["columns_size"])


@dataclass(frozen=True)
class Ordered:
    """For any indices, strides and window. A work item is a set of inputs whose indices can collide."""

    cell: Type
    index: Type
    space: str
    channels_last: bool
    """Of the layout, which sets the order of the input and of ``"item"`` indices."""

    @property
    def name(self) -> str:
        return f"max_unpool_b{self.cell.bits}_ordered"

    def build(self, b: KernelBuilder) -> None:
        shared = {"tensor": "nc", "item": "c"}.get(self.space, "")
        order = "nhwc" if self.channels_last else "nchw"
        for n, c in b.items(b["planes"]):
            inputs = {"h": (b.word(0), b["rows_out"]), "w": (b.word(0), b["columns_out"])}
            outputs = {axis: (b[f"first_{axis}"], b[f"last_{axis}"]) for axis in "nchw"}
            for axis, own in (("n", n + b["first_n"]), ("c", c + b["first_c"])):
                inputs[axis] = (b.word(0), b[f"size_{axis}"])
                if axis not in shared:
                    inputs[axis] = outputs[axis] = (own, own + 1)
            for at in _nest(b, order, outputs):
                tiles.address(b, "dst", 2, **at).store(b["fill"].to(self.cell))
            for at in _nest(b, order, inputs):
                index = tiles.address(b, "idx", 1, **at).load(self.index).to(I64)
                cell, valid = self._decode(b, index, at)
                b.result.set(b.result | valid.select(b.word(0), INVALID))
                for axis, (first, last) in outputs.items():
                    valid &= (cell[axis] - first).within(last - first)
                with b.when(valid):
                    tiles.address(b, "dst", 2, **cell).store(tiles.address(b, "src", 0, **at).load(self.cell))

    def _decode(self, b: KernelBuilder, index: Value, at: dict[str, Value]) -> tuple[dict[str, Value], Value]:
        if self.space == "window":
            h, w, valid = _window_cell(b, index, at)
            return at | {"h": h, "w": w}, valid
        axes = {"plane": "hw", "tensor": "nchw"}.get(self.space, "hwc" if self.channels_last else "chw")
        cell, rest = dict(at), index
        for axis in reversed(axes[1:]):
            cell[axis], rest = rest % b[f"size_{axis}"], rest // b[f"size_{axis}"]
        return cell | {axes[0]: rest}, index.within(b["count"])


def _nest(b: KernelBuilder, order: str, ranges: dict[str, tuple[Value, Value]]) -> Iterator[dict[str, Value]]:
    for value in b.range(*ranges[order[0]]):
        for inner in _nest(b, order[1:], ranges) if order[1:] else [{}]:
            yield {order[0]: value, **inner}
