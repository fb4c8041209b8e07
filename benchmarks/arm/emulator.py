"""Counting a program's instructions under qemu, and estimating their cycles with llvm-mca."""

import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

SOURCES = Path(__file__).parent
_LLVM = 19  # Earlier than 17, it has no model of the Neoverse N1.
#: Cycles are estimated for the hottest blocks, which hold this share of the instructions, and scaled up.
_HOT_SHARE = 0.98
_ITERATIONS = 20


class Block(NamedTuple):
    """Instructions up to a branch."""

    runs: int
    words: Sequence[str]

    @property
    def instructions(self) -> int:
        return self.runs * len(self.words)


class Cost(NamedTuple):
    instructions: int
    cycles: float


def output_of(*command: Any, text: str | None = None) -> str:
    done = subprocess.run([*map(str, command)], input=text, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{Path(command[0]).name} failed: {done.stderr.strip()[-300:]}")
    return done.stdout


class Counter:
    """qemu's options for counting what a program executes between its marks, and the counts."""

    def __init__(self, folder: Path) -> None:
        self._counts = folder / "counts"
        output_of("cc", "-O2", "-shared", "-fPIC", SOURCES / "counter.c", "-o", folder / "counter.so")
        self.options = "-plugin", f"{folder / 'counter.so'},counts={self._counts}"

    def blocks(self) -> list[Block]:
        """Of the last run, the hottest first."""
        lines = self._counts.read_text().splitlines()
        blocks = [Block(int(runs), words) for runs, *words in map(str.split, lines)]
        return sorted(blocks, key=lambda block: -block.instructions)


def assembly(blocks: Sequence[Block]) -> list[list[str]]:
    code = " ".join(
        f"{byte:#x}" for block in blocks for word in block.words for byte in bytes.fromhex(word)[::-1]
    )
    text = output_of(f"llvm-mc-{_LLVM}", "--disassemble", "-triple=aarch64", "-mcpu=neoverse-n1", text=code)
    lines = (line for line in map(str.strip, text.splitlines()) if line != ".text")
    return [[next(lines) for _ in block.words] for block in blocks]


def cost(blocks: Sequence[Block], core: str) -> Cost:
    """Each block is taken as the body of a loop whose data is in the first cache."""
    total, hot, covered = sum(block.instructions for block in blocks), [], 0
    while covered < _HOT_SHARE * total:
        hot.append(blocks[len(hot)])
        covered += hot[-1].instructions
    text = "".join("\n".join(["# LLVM-MCA-BEGIN", *lines, "# LLVM-MCA-END\n"]) for lines in assembly(hot))
    # llvm-mca charges a call a hundred cycles for what it calls, and that is counted apart.
    text = re.sub(r"^bl(r?)\b", r"b\1", text, flags=re.MULTILINE)
    options = f"-mcpu={core}", f"-iterations={_ITERATIONS}", "-all-views=false", "-summary-view"
    skipping = "-skip-unsupported-instructions=lack-sched"  # The model of the N1 lacks an atomic swap.
    report = output_of(f"llvm-mca-{_LLVM}", "-mtriple=aarch64", skipping, *options, text=text)
    cycles = map(int, re.findall(r"Total Cycles: +(\d+)", report))
    estimate = sum(block.runs * count / _ITERATIONS for block, count in zip(hot, cycles, strict=True))
    return Cost(total, estimate * total / covered)
