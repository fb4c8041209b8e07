"""The keywords of ``configure`` and ``run``, which `poolkit.api.kernels.base.Kernel` describes."""

from typing import Any, TypedDict

from poolkit.core.window import Window


class ConfigureOptions(TypedDict, total=False):
    device: str
    context: Any
    work_group: int | None
    batch_size: int | None


class RunOptions(TypedDict, total=False):
    window: Window | None
    stream: Any
    queue: Any
    workspace: Any
    check: bool | None
