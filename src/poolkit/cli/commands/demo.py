"""``poolkit demo``: four operators on a photograph."""

import time
from importlib import resources
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from rich.console import Console
from rich.table import Table

import poolkit as pk
from poolkit.cli import options, pictures
from poolkit.core.dtypes import NDArray
from poolkit.core.errors import BadValueError

_LONGEST_SIDE = 1024
_BINS = 16
_BOXES = np.array([[28, 10, 60, 44], [54, 62, 99, 99], [68, 0, 94, 56], [22, 64, 46, 88]]) / 100


def _info(array: NDArray) -> pk.TensorInfo:
    return pk.TensorInfo(array.shape, array.dtype, "HWC" if array.ndim == 3 else None, strides=array.strides)


class _Runner:
    """Runs kernels on a device, holds them to the reference, and keeps a table of their times."""

    def __init__(self, device: str) -> None:
        self.device, self.table = device, Table("Kernel", "Time", "Against the reference")
        self.table.columns[0].overflow = "fold"
        self.agrees = True

    def __call__(
        self, kernel_class: Any, inputs: list[NDArray], info: Any, second: str = ""
    ) -> list[NDArray]:
        """``second`` names the kernel's second output, if it has one."""
        absent = [None] * (1 + (kernel_class is pk.MagnitudePhaseKernel))
        results, seconds = [], []
        for device, runs in (("reference", 1), (self.device, 5)):
            kernel = kernel_class.configure(*map(_info, inputs), *absent, info, device=device)
            tensors = [kernel.dst, *([getattr(kernel, second)] if second else [])]
            results.append([np.ndarray(t.shape, t.dtype, strides=t.strides) for t in tensors])
            for _ in range(runs):
                start = time.perf_counter()
                kernel.run(*inputs, *results[-1])
                seconds.append(time.perf_counter() - start)
        same = all(map(np.array_equal, *results))
        self.agrees &= same
        self.table.add_row(
            kernel.name, f"{min(seconds[1:]) * 1e6:,.0f} µs", "identical" if same else "DIFFERS"
        )
        return results[-1]


def demo(
    image: Annotated[
        Path | None, typer.Argument(help="The default is a photograph from scikit-image.")
    ] = None,
    device: options.Device = "cpu",
    output: Annotated[Path, typer.Option(help="The picture to write.")] = Path("poolkit-demo.png"),
) -> None:
    """Run every kind of operator on a photograph, check the results, and draw them."""
    if image and output.exists() and image.exists() and output.samefile(image):
        raise BadValueError(f"--output {output} is the photograph itself; name another file")
    photo = pictures.photograph(
        image or Path(str(resources.files("skimage") / "data/astronaut.png")), _LONGEST_SIDE
    )
    run, cell = _Runner(device), max(min(photo.shape[:2]) // 64, 1)
    window = pk.PoolingInfo("max", cell, return_indices=True)
    pooled, indices = run(pk.Pool2dKernel, [photo], window, "indices")
    (unpooled,) = run(pk.MaxUnpool2dKernel, [pooled, indices], window)

    boxes = np.insert(_BOXES * (photo.shape[1::-1] * 2), 0, 0, axis=1).astype(np.float32)
    (regions,) = run(pk.RoiPoolKernel, [photo, boxes], pk.RoiPoolingInfo(_BINS))

    grey = np.pad(photo.mean(axis=2), 1, "edge").astype(np.int16)
    gradients = [grey[1:-1, 2:] - grey[1:-1, :-2], grey[2:, 1:-1] - grey[:-2, 1:-1]]
    magnitude, phase = run(pk.MagnitudePhaseKernel, gradients, pk.MagnitudePhaseInfo(), "phase")

    panels = {
        "Photograph, with four boxes": pictures.outlined(photo, boxes[:, 1:]),
        f"Max pooling, {cell} x {cell}": pooled,
        "Max unpooling, each dot enlarged": pk.max_pool2d(unpooled, (cell + 1) // 2, 1, "same", layout="HWC"),
        f"ROI pooling, {_BINS} x {_BINS} bins a box": np.vstack(
            [np.hstack([*pair]) for pair in (regions[:2], regions[2:])]
        ),
        "Gradient magnitude": pictures.brightness(magnitude),
        "Gradient phase, as hue": pictures.of_gradient(magnitude, phase),
    }
    pictures.save_sheet(panels, output)
    console = Console(markup=False, highlight=False)
    console.print(run.table)
    console.print(f"Wrote {output}", soft_wrap=True)
    if not run.agrees:
        raise pk.DeviceError(f"{device} disagrees with the reference")
