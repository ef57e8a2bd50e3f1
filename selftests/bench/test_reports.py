#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""What the benchmark makes of perftest's and perf's output."""

from math import isclose

from bench import speed
from bench.cases import CASES
from bench.profiler import Sample
from lib import ktap

BANDWIDTH = """
 #bytes     #iterations    BW peak[MiB/sec]    BW average[MiB/sec]   MsgRate[Mpps]
 {size}    64               0.00               82.00  		   {rate}
"""
LATENCY = """
 #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]
 64      1000          50.10          90.00        57.27    	       58.00
"""


def test_figures_come_from_the_right_columns():
    write = CASES["write"].run.figure(BANDWIDTH.format(size=1048576, rate="0.000082"))
    assert isclose(write, 0.687865856)
    assert isclose(CASES["rate"].run.figure(BANDWIDTH.format(size=64, rate="0.027771")), 27.771)
    assert CASES["latency"].run.figure(LATENCY) == 57.27
    assert CASES["connect"].run.figure("2500.000000 per second\n") == 2.5


def test_output_with_no_result_is_an_error():
    with ktap.raises(ValueError, "printed no result"):
        CASES["write"].run.figure(LATENCY)
    with ktap.raises(ValueError, "printed no result"):
        CASES["connect"].run.figure("")


def test_advantages_are_of_medians_and_judged():
    samples = {
        ("write", "metaroce"): [4, 100, 5],
        ("write", "rxe"): [1, 1, 1],
        ("latency", "metaroce"): [20],
        ("latency", "rxe"): [60],
        ("many", "metaroce"): [4.5],
        ("many", "rxe"): [1],
    }
    rows = [*speed.summarise([CASES[name] for name in ("write", "latency", "many")], samples)]
    assert [row.advantage for row in rows] == [5, 3, 0.9]
    verdicts = [line.split()[-1] for line in speed.table(rows, goals=True).splitlines()[1:]]
    assert verdicts == ["MISSED", "met", "met"]


def test_a_row_survives_a_failure_of_rxe_that_no_ratio_needs():
    samples = {("write", "metaroce"): [5], ("many", "metaroce"): [4], ("many", "rxe"): []}
    rows = [*speed.summarise([CASES["many"]], samples)]
    assert rows[0].advantage == 0.8 and " failed " in speed.table(rows, goals=False)


def test_rocev2_is_compared_with_rxe_in_the_case_that_it_repeats():
    samples = {("send-events", "rxe"): [2], ("rocev2", "metaroce"): [7]}
    (row,) = speed.summarise([CASES["rocev2"]], samples)
    assert (row.rxe, row.advantage) == (2, 3.5)


def test_samples_name_function_and_image():
    kernel = Sample.parse(" ffffffff81a0 crc32_le+0x1f ([kernel.kallsyms])")
    assert kernel == Sample("crc32_le", "kernel")
    assert Sample.parse("  7f12 [unknown] (/usr/lib/libc.so.6)") == Sample("[unknown]", "libc")


ktap.main(tier="host")
