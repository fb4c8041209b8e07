"""The benchmark's own promises: rows that repeat, results that are checked, and failures that are listed."""

import itertools
import math
from dataclasses import replace

import pytest

from support import needs

pytestmark = pytest.mark.heavy


@pytest.fixture
def bench():
    needs.module("torchvision")
    return lambda name: needs.module(f"benchmarks.{name}")


@pytest.fixture
def raced(bench):
    """The results of one small layer, after a change to its case."""
    options = bench("options").Options("cpu", 1, [], ["forward", "training"], False, False, 1, 1, 1, [2], [])

    def run(change):
        class Changed(bench("layers").Layer):
            def case(self, device):
                return change(super().case(device))

        return [
            *bench("autograd").results([Changed("row", "max", "max_pool", (1, 3, 9, 9), (3, 2, 1))], options)
        ]

    return run


def test_a_row_is_the_same_in_any_selection_and_within_its_caps(bench):
    draws = bench("draws")
    every = {n: draws.draw(5, n, draws.CPU) for n in range(230)}
    chosen = [draws.draw(5, n, draws.CPU) for n in itertools.islice(draws.numbers(["large"], [3]), 10)]
    assert chosen == [layer for layer in every.values() if layer.kind == "large 3-D"]
    assert chosen[0] != draws.draw(6, int(chosen[0].name[1:]), draws.CPU)
    for layer in every.values():
        assert math.prod(layer.shape) <= 2 * (draws.CPU.box_elements if layer.boxes else draws.CPU.elements)


def test_a_row_has_a_peer_and_a_roof_and_survives_json(bench, raced, tmp_path):
    results, found = bench("results"), raced(lambda case: case)
    assert [(r.notes, sorted(r.times)) for r in found] == [([], ["PyTorch", "poolkit", "roof"])] * 2
    assert results.report("title", found, tmp_path / "rows.json")
    assert results.load(tmp_path / "rows.json") == ("title", found)


def test_another_version_races_in_the_same_process(bench):
    folder = str(needs.ROOT / "src" / "poolkit")
    options = bench("options").Options(
        "cpu", 1, [], ["training"], False, False, 1, 1, 1, [2], [], against=folder
    )
    layer = bench("layers").Layer("row", "max", "max_pool", (1, 3, 9, 9), (3, 2, 1))
    (result,) = bench("autograd").results([layer], options)
    assert (result.peers, result.notes) == ([folder], [])
    assert bench("revision").torch_module(folder, 1).max_pool2d.__module__.startswith("poolkit_before.")


def test_a_wrong_gradient_is_not_timed(bench, raced):
    forward, training = raced(
        lambda case: case._replace(ours=lambda x: 2 * case.ours(x) - case.ours(x).detach())
    )
    assert forward.times and not training.times and "Disagrees" in training.notes[0]
    assert not bench("results").report("title", [forward, training], None)


def test_peers_that_fail_or_disagree_are_listed(raced):
    result, _ = raced(
        lambda case: case._replace(peers={"broken": lambda x: 1 / 0, "off": lambda x: -case.ours(x)})
    )
    assert [note.split(": ")[:2] for note in result.notes] == [
        ["broken", "ZeroDivisionError"],
        ["off", "Disagrees"],
    ]
    assert result.peers == ["off"]


def test_the_summary_is_against_the_fastest_peer(bench):
    results, timing = bench("results"), bench("race").Timing
    times = {"poolkit": timing(1, 0), "slow": timing(100, 0), "quick": timing(8, 0)}
    won = results.Result("a", "max", times=times)
    lost = replace(won, row="b", dtype="float16", times=times | {"quick": timing(0.5, 0)})
    *_, float32, both = results.summary([won, lost]).splitlines()
    assert float32.startswith("| float32 | forward | 1 | 8.00x | 0 |")
    assert both.startswith("| all | forward | 2 | 2.00x | 1 | 0.50x b |")


def test_the_emulator_counts_what_lies_between_the_marks(tmp_path):
    emulator, _ = needs.module("benchmarks.arm.emulator"), needs.program("qemu-aarch64")
    (tmp_path / "loop.c").write_text("""
        #include <stdlib.h>
        #include "mark.h"
        static void spin(long n) { __asm__ volatile("1: nop; subs %0, %0, 1; b.ne 1b" : "+r"(n) :: "cc"); }
        int main(int argc, char **argv) {
            long n = atol(argv[1]);
            spin(n), mark(), spin(n), mark(), spin(n);
        }
    """)
    program, counter = tmp_path / "loop", emulator.Counter(tmp_path)
    compiler = needs.program("aarch64-linux-gnu-gcc")
    emulator.output_of(compiler, "-static", f"-I{emulator.SOURCES}", tmp_path / "loop.c", "-o", program)

    def count(turns):
        emulator.output_of("qemu-aarch64", *counter.options, program, turns)
        return sum(block.instructions for block in counter.blocks())

    few, many = count(1), count(1001)
    assert few < 50 and many - few == 3000
