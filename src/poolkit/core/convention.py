"""The points on which pooling libraries disagree."""

from dataclasses import dataclass
from typing import Any

from poolkit.core import checks

_CHOICES = {
    "l2": ("sum", "mean"),
    "indices": ("plane", "item", "tensor", "window"),
    "roi_bins": ("overlapping", "disjoint"),
    "ties": ("even", "even_stored", "away", "away_stored"),
}
_FLAGS = ("count_include_pad", "channels_last", "phase_reaches_180")


@dataclass(frozen=True)
class Convention:
    """Which library's rules to follow. The defaults are PyTorch's.

    >>> Convention.named("acl").ties
    'away'

    Attributes:
        l2: L2 pooling takes the root of the ``"sum"`` or of the ``"mean"`` of the squares.
        indices: An argmax counts within one ``"plane"``, one batch ``"item"`` in its layout, the whole
            ``"tensor"`` as NCHW, or the ``"window"``.
        roi_bins: torchvision's ``"overlapping"`` bins or the Arm Compute Library's ``"disjoint"`` ones.
        ties: Halves round to ``"even"`` or ``"away"`` from zero before the zero point is added; with
            ``"even_stored"`` and ``"away_stored"``, after it.
        count_include_pad: Whether a mean counts its padding, where the call does not say.
        channels_last: Whether the last axis holds the channels, where the call gives no ``layout``.
        phase_reaches_180: Whether the unsigned phase of integers can be 180, which is otherwise 0.
    """

    l2: str = "sum"
    indices: str = "plane"
    roi_bins: str = "overlapping"
    ties: str = "even"
    count_include_pad: bool = True
    channels_last: bool = False
    phase_reaches_180: bool = False

    def __post_init__(self) -> None:
        for name, options in _CHOICES.items():
            checks.choice(name, getattr(self, name), options)
        checks.normalise(self, **{name: checks.flag(name, getattr(self, name)) for name in _FLAGS})

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Version 0.1 stored no flags. They take the values that its four fields implied."""
        rules = tuple(state[name] for name in _CHOICES)
        implied = {
            "count_include_pad": rules != ("mean", "item", "overlapping", "away_stored"),
            "channels_last": False,
            "phase_reaches_180": rules == ("mean", "item", "disjoint", "away"),
        }
        checks.normalise(self, **implied | state)

    @classmethod
    def named(cls, name: str) -> "Convention":
        """The rules of ``"torch"``, ``"onnx"``, ``"tflite"`` or ``"acl"``."""
        return NAMED[checks.choice("convention", name, NAMED)]


NAMED = {
    "torch": Convention(),
    "onnx": Convention("sum", "tensor", "overlapping", "even", count_include_pad=False),
    "tflite": Convention(
        "mean", "item", "overlapping", "away_stored", count_include_pad=False, channels_last=True
    ),
    "acl": Convention("mean", "item", "disjoint", "away", phase_reaches_180=True),
}


def as_convention(value: Convention | str) -> Convention:
    return value if isinstance(value, Convention) else Convention.named(value)
