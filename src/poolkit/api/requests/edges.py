"""The requests of gradients, magnitude and phase."""

from typing import Any, NamedTuple

from poolkit.api.prepare import Given
from poolkit.api.ranks import layout_of
from poolkit.core.convention import as_convention
from poolkit.ops.edges import polar, sobel


class Filter(NamedTuple):
    outputs: str
    operator: Any
    size: Any
    border: Any
    layout: Any
    convention: Any
    norm: Any = "l2"
    signed: Any = True

    @property
    def names(self) -> tuple[str, ...]:
        return ("image",)

    def resolve(self, given: Given) -> sobel.Sobel:
        options = self._asdict()
        layout = layout_of(given, options.pop("layout"), as_convention(self.convention), "image")
        outputs = given.output(0, layout), given.output(1, layout)
        return sobel.resolve(given.input(0, layout), *outputs, sobel.GradientInfo(**options))


class ToPolar(NamedTuple):
    outputs: str
    norm: Any
    signed: Any
    layout: Any
    convention: Any

    @property
    def names(self) -> tuple[str, ...]:
        return ("gx", "gy")

    def resolve(self, given: Given) -> polar.Polar:
        given.input(0, self.layout)
        targets = (None, given.output(0)) if self.outputs == "phase" else (given.output(0), given.output(1))
        info = polar.MagnitudePhaseInfo(self.norm, self.signed, self.outputs, self.convention)
        return polar.resolve(given.input(0), given.input(1), *targets, info)
