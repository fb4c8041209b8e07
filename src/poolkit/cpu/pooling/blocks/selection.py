"""What the schedules of modes and medians share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.values import I64, Value
from poolkit.cpu.pooling.blocks.boxes import Box, Row, Shape
from poolkit.cpu.pooling.blocks.choices import Choice
from poolkit.cpu.pooling.blocks.division import boxes


@dataclass(frozen=True)
class Selection(ABC):
    shape: Shape
    choice: Choice
    lanes: int

    @property
    def name(self) -> str:
        return f"{self.choice.name}_{self.shape}_{type(self).__name__.lower()}"

    @abstractmethod
    def build(self, b: KernelBuilder) -> None: ...

    def scratch_bytes(self, taps: int) -> int:
        return 0

    def parameters(self, taps: int) -> dict[str, int]:
        return {}

    def boxes(self, b: KernelBuilder) -> Iterator[Box]:
        return boxes(b, self.shape, self.choice.cells.types, self.choice.results.output.stored)

    def or_empty(self, b: KernelBuilder, result: Value, count: Value) -> Value:
        return self.choice.results.or_empty(b, result, count) if self.choice.cells.skips else result

    def gathered(self, b: KernelBuilder, row: Row, keys: Pointer, step: int) -> Value:
        """Copy the valid cells of one block ``step`` bytes apart, and count them."""
        count = b.variable(0)
        for cell in row.source.cells(row.taps):
            stored, valid = self.choice.cells.read(b, cell.load())
            (keys + count * step).store(stored)
            count.set(count + (1 if valid is None else valid.to(I64)))
        return count.get()
