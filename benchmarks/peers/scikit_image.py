"""scikit-image's ``block_reduce``."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from skimage.measure import block_reduce

from benchmarks.options import Options
from benchmarks.peers import Contender
from benchmarks.workloads import Row


def contenders(row: Row, arrays: Sequence[Any], options: Options) -> Iterator[Contender]:
    if row.op in ("blocks", "halve"):
        mean = np.nanmean if (row.op, row.dtype) == ("blocks", "float32") else np.mean
        yield "scikit-image", lambda: lambda: block_reduce(arrays[0][0, 0], row.window[0], mean)
