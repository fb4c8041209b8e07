"""The gradient of the ROI operators: the boxes of an image add, in order, to a block of its channels."""

from dataclasses import dataclass

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.tensor import ORIGIN, sizes_of
from poolkit.core.window import Window
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import I32, I64, U8, Value
from poolkit.cpu.roi import boxes
from poolkit.cpu.roi.align import Sampling
from poolkit.cpu.roi.boxes import Side
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.roi.problem import RoiAlignInfo, RoiBackward

_CANVAS_BYTES = 4 << 20


@dataclass(frozen=True)
class Canvas:
    element: Element
    rois: Element
    sampling: Sampling | None
    """None for max pooling."""
    lanes: int
    packed: bool

    @property
    def name(self) -> str:
        return f"roi_{'align' if self.sampling else 'pool'}_{self.element.name}_backward"

    def build(self, b: KernelBuilder) -> None:
        real, canvas, cells = self.element.real, b.scratch + b["canvas"], b["height"] * b["width"]
        cell_bytes = self.lanes * real.size
        for image, block in b.items(b["blocks"]):
            c = (block * self.lanes).min(b["channels"] - self.lanes)
            canvas.fill(b.constant(U8, 0), cells * cell_bytes)
            for box in b.range(0, b["boxes"]):
                owner, corners = boxes.read_box(b, self.rois, box, real)
                with b.when(owner.eq(image)):
                    self._add_box(b, canvas, box, c, corners)
            for h in b.range(0, b["height"]):
                for w in b.range(0, b["width"]):
                    total = (canvas + (h * b["width"] + w) * cell_bytes).load(real, self.lanes)
                    target = tiles.address(b, "dst", 2 if self.sampling else 3, n=image, c=c, h=h, w=w)
                    target.store(self.element.narrow(b, total), None if self.packed else b["dst_c"])

    def _add_box(self, b: KernelBuilder, canvas: Pointer, box: Value, c: Value, corners: list[Value]) -> None:
        element, real, (x1, y1, x2, y2) = self.element, self.element.real, corners
        cell_bytes = self.lanes * real.size
        sides = [
            Side(y1, y2, b["bin_rows"], b["height"], b["width"] * cell_bytes, b.scratch),
            Side(x1, x2, b["bin_columns"], b["width"], b.word(cell_bytes), b.scratch + b["column_table"]),
        ]
        if self.sampling:
            for side in sides:
                self.sampling.write_table(b, side)
        for i in b.range(0, b["bin_rows"]):
            for j in b.range(0, b["bin_columns"]):
                source = tiles.address(b, "src", 0, n=box, c=c, h=i, w=j)
                if self.sampling:
                    grad = element.widen(
                        b, source.load(element.stored, self.lanes, None if self.packed else b["src_c"])
                    )
                    grad *= b.constant(real, 1) / self.sampling.divisor(sides)
                    for offset, weight in self.sampling.taps(b, sides, [i, j]):
                        (canvas + offset).accumulate(grad * weight)
                    continue
                for lane in b.range(0, self.lanes):
                    cell = tiles.address(b, "idx", 2, n=box, c=c + lane, h=i, w=j).load(I32).to(I64)
                    with b.when(cell.within(b["height"] * b["width"])):
                        grad = element.widen(b, (source + lane * b["src_c"]).load(element.stored))
                        (canvas + cell * cell_bytes + lane * real.size).accumulate(grad)


def plans(problem: RoiBackward, region: Window, target: Target) -> list[Plan]:
    size, element, info = sizes_of(problem.dst), Element(problem.dst.dtype), problem.forward.info
    plane_bytes, rois = size.h * size.w * element.real.size, problem.inputs[1]
    lanes = floor_power_of_two(min(size.c, 16, _CANVAS_BYTES // plane_bytes))
    sampling, tables = None, [0, 0]
    if isinstance(info, RoiAlignInfo):
        sampling = Sampling(element.real, info.sampling_ratio, info.aligned)
        tables = [
            sampling.table_bytes(*axis) for axis in zip(info.output_size, (size.h, size.w), strict=True)
        ]
    blocks, canvas = ceil_div(size.c, lanes), ceil_div(sum(tables), 64) * 64
    parameters = boxes.box_parameters(rois, size, info)
    parameters |= {
        "blocks": blocks,
        "channels": size.c,
        "boxes": rois.shape[0],
        "column_table": tables[0],
        "canvas": canvas,
    }
    for name, tensor in (("src", problem.src), ("idx", problem.inputs[-1]), ("dst", problem.dst)):
        parameters |= tiles.tensor_parameters(name, tensor, ORIGIN)
    variant = Canvas(element, Element(rois.dtype), sampling, lanes, problem.channels_last)
    return [
        Plan(
            variant,
            parameters,
            size.n * blocks,
            16 * problem.src.nbytes + 4 * problem.dst.nbytes,
            canvas + lanes * plane_bytes,
        )
    ]
