"""The rows of a tile. Strides, borders and short vectors end here, by way of copies in scratch."""

from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer
from poolkit.cpu.codegen.values import Type, Value
from poolkit.cpu.codegen.views import ChannelView
from poolkit.cpu.pooling.filters.tiles import Along, Layout, Site


class Row:
    """An element is one channel of one column. Elements count from the tile's first cell or window."""

    def __init__(
        self, b: KernelBuilder, layout: Layout, column: Along, channels: int, lanes: int, site: Site,
        view: ChannelView | None,
    ) -> None:  # fmt: skip
        """Fills the copies of the inputs: with the border, and with the ends or else the whole of the row.

        ``view`` is that of the first input.
        """
        self._b = b
        self._column = column
        self._channels = channels
        self._lanes = lanes
        self._output = layout.output.stored
        low = (-column.start).clamp(0, column.span)
        high = site.is_inside.select((column.size - column.start).clamp(low, column.span), low)
        #: The range of the elements that lie in the array.
        self.inside = low * channels, high * channels
        self.copies = [b.scratch + b[f"copy{n}"] + lanes * held.size for n, held in enumerate(layout.inputs)]
        #: Where the whole vectors of that range are.
        self.sources = []
        for array, (held, copy) in enumerate(zip(layout.inputs, self.copies, strict=True)):
            pitch = channels * held.size
            source = site.inputs[array] + column.start * pitch
            is_packed = self._is_packed(array, held.size, high - low)
            self.sources.append(source.where(is_packed, copy))
            with b.when(is_packed):
                for element in (self.inside[0], self.inside[1] - lanes):
                    self._copy(copy, source, element, held.stored)
            is_done = is_packed
            if view and not array:
                is_done = high - low >= lanes
                with b.when(is_done):
                    self._shuffle(
                        view, copy + low * pitch, column.read(site, low).inputs[0], high - low, held.stored
                    )
            ends = (low, high) if layout.border in (None, "constant") else (b.word(0), column.span)
            for at in b.range_around(*ends, low, is_done.select(high, low)):
                cell = column.read(site, at).inputs[array]
                (copy + at * pitch).store(cell.load(held.stored, channels, b[f"channel_step{array}"]))
            if layout.border == "constant":
                copy.fill(b.constant(Type("u", 8), 0), low * pitch)
                (copy + high * pitch).fill(b.constant(Type("u", 8), 0), (column.span - high) * pitch)

        #: Where any vector of results can go.
        self.spare = b.scratch + b["spare"]
        self._writes_packed = self._is_packed(len(layout.inputs), self._output.size, column.count)
        self._results = column.written(site, b.word(0)).output
        self._channel_step = b[f"channel_step{len(layout.inputs)}"]
        #: Where the whole vectors can go.
        self.target = self._results.where(self._writes_packed, self.spare)

    def _is_packed(self, array: int, size: int, columns: Value) -> Value:
        is_packed = self._column.steps[array].eq(self._channels * size)
        if self._channels > 1:
            is_packed &= self._b[f"channel_step{array}"].eq(size)
        return is_packed & (columns * self._channels >= self._lanes)

    def _copy(self, target: Pointer, source: Pointer, element: Index, type_: Type) -> None:
        (target + element * type_.size).store((source + element * type_.size).load(type_, self._lanes))

    def _shuffle(
        self, view: ChannelView, target: Pointer, source: Pointer, pixels: Value, type_: Type
    ) -> None:
        for at in self._b.sweep(pixels, self._lanes):
            for first, picks in view.vectors(self._lanes):
                cells = (source + at * self._column.steps[0]).load(type_, self._lanes, picks)
                (target + (at * view.channels + first) * type_.size).store(cells)

    def flush(self, first: Value, last: Value) -> None:
        """Write the spare results. Those in this range went to the target."""
        b = self._b
        with b.when(self._writes_packed):
            for element in b.range(0, first, self._lanes):
                self._copy(self._results, self.spare, element, self._output)
            # The last vector steps back, and so may hold some of those.
            start = (last - self._lanes).max(0)
            with b.when(last > 0):
                self._copy(self.spare, self._results, start, self._output)
            for element in b.sweep(self._column.count * self._channels - start, self._lanes):
                self._copy(self._results, self.spare, start + element, self._output)
        for at in b.range(0, self._writes_packed.select(0, self._column.count)):
            results = (self.spare + at * (self._channels * self._output.size)).load(
                self._output, self._channels
            )
            (self._results + at * self._column.steps[-1]).store(results, self._channel_step)
