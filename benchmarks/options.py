"""What the command line says to every suite."""

from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks import race


def matches(patterns: Sequence[str], *labels: str) -> bool:
    """Whether the labels of a row hold every word of some pattern. Without patterns, all rows run."""
    words = {word for label in labels for word in label.split()}
    return not patterns or any(words.issuperset(pattern.split()) for pattern in patterns)


@dataclass(frozen=True)
class Options:
    device: str
    threads: int
    only: Sequence[str]
    modes: Sequence[str]
    kernels: bool
    compile: bool
    jobs: int
    seed: int
    count: int
    rank: Sequence[int]
    rows: Sequence[int]
    wall: bool = False
    times: int = 1
    against: str | None = None

    def wants(self, *labels: str) -> bool:
        return matches(self.only, *labels)

    @property
    def clock(self) -> race.Clock:
        if self.device == "cuda":
            return (
                race.in_cuda_kernels if self.kernels else race.on_cuda if self.wall else race.in_a_busy_stream
            )
        return race.on_one_thread if self.threads == 1 else race.on_threads

    @property
    def rounds(self) -> int:
        """Time in kernels hardly varies, and the profiler is slow to start."""
        return 1 if self.kernels else race.ROUNDS
