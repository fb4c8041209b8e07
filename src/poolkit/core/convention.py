"""The four points on which pooling libraries disagree."""

from dataclasses import dataclass

from poolkit.core import checks

_CHOICES = {
    "l2": ("sum", "mean"),
    "indices": ("plane", "item", "tensor", "window"),
    "roi_bins": ("overlapping", "disjoint"),
    "ties": ("even", "even_stored", "away", "away_stored"),
}


@dataclass(frozen=True)
class Convention:
    """Which library's rules to follow. The defaults are PyTorch's.

    >>> Convention.named("acl")
    Convention(l2='mean', indices='item', roi_bins='disjoint', ties='away')

    Attributes:
        l2: L2 pooling takes the root of the ``"sum"`` or of the ``"mean"`` of the squares.
        indices: An argmax counts within one ``"plane"``, one batch ``"item"`` in its layout, the whole
            ``"tensor"`` as NCHW, or the ``"window"``.
        roi_bins: torchvision's ``"overlapping"`` bins or the Arm Compute Library's ``"disjoint"`` ones.
        ties: Halves round to ``"even"`` or ``"away"`` from zero before the zero point is added; with
            ``"even_stored"`` and ``"away_stored"``, after it.
    """

    l2: str = "sum"
    indices: str = "plane"
    roi_bins: str = "overlapping"
    ties: str = "even"

    def __post_init__(self) -> None:
        for name, options in _CHOICES.items():
            checks.choice(name, getattr(self, name), options)

    @classmethod
    def named(cls, name: str) -> "Convention":
        """The rules of ``"torch"``, ``"onnx"``, ``"tflite"`` or ``"acl"``."""
        return _NAMED[checks.choice("convention", name, _NAMED)]


_NAMED = {
    "torch": Convention(),
    "onnx": Convention("sum", "tensor", "overlapping", "even_stored"),
    "tflite": Convention("mean", "item", "overlapping", "away_stored"),
    "acl": Convention("mean", "item", "disjoint", "away"),
}


def as_convention(value: Convention | str) -> Convention:
    return value if isinstance(value, Convention) else Convention.named(value)
