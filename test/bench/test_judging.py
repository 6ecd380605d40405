# SPDX-License-Identifier: BSD-3-Clause
"""The benchmark's arithmetic, on made-up figures: no GPU is needed for it."""

import contextlib
import io
import unittest
from typing import Dict, Tuple

import callgrind
import timed
from common import BARE, KERNEL, MET, MISSED, NOT_MEASURED, SAFE, STOCK
from targets import UNDECIDED, Seconds, judge
from workloads import all_workloads

PROFILE = """\
events: Ir sysCount
ob=/build/bench/host_work
fn=measured_rounds'main
1 1000
cfn=put'measured_rounds'main
calls=2 1
1 99999
cfn=step'measured_rounds'main
calls=1 1
1 99999
fn=done'put'measured_rounds'main
1 1000
ob=/lib/ucx/libuct_cudaipcsafe.so.0.0.0
fn=put'measured_rounds'main
1 40
cfn=malloc'put'measured_rounds'main
calls=3 1
1 99999
cfn=cis_lock'put'measured_rounds'main
calls=4 1
1 99999
cfn=pthread_mutex_lock'put'measured_rounds'main
calls=4 1
1 99999
cfn=cuEventQuery'put'measured_rounds'main
calls=5 1
1 99999
cfn=done'put'measured_rounds'main
calls=2 1
1 99999
fn=cis_lock'put'measured_rounds'main
1 2
fn=scan'background_thread
1 1000
ob=/sim/libcuda.so.1.0.0
fn=step'measured_rounds'main
1 1000
fn=cuEventQuery'put'measured_rounds'main
1 1000 7
cfn=malloc'cuEventQuery'put'measured_rounds'main
calls=9 1
1 99999
ob=/lib/libc.so.6
fn=malloc'put'measured_rounds'main
1 5 6
fn=pthread_mutex_lock'put'measured_rounds'main
1 1
fn=malloc'cuEventQuery'put'measured_rounds'main
1 1000
"""


def verdicts(by_name: Dict[str, Seconds]) -> Dict[str, str]:
    return {found["target"]: found["verdict"] for found in judge(by_name)}


class Targets(unittest.TestCase):
    def setUp(self) -> None:
        self.seconds: Dict[str, Seconds] = {
            w.name: {
                SAFE: [1, 1],
                STOCK: [10, 11],
                BARE: [1, 1],
                KERNEL: [1, 1],
            }
            for w in all_workloads(quick=False)
        }

    def unmet(self, name: str, column: str, *turns: float) -> Dict[str, str]:
        self.setUp()
        self.seconds[name][column] = list(turns)
        return {t: v for t, v in verdicts(self.seconds).items() if v != MET}

    def test_turns_at_the_limit_meet_all(self) -> None:
        self.assertEqual(list(verdicts(self.seconds).values()), [MET] * 5)

    def test_one_slow_workload_misses_its_target(self) -> None:
        for name, column, seconds, target in [
            ("bandwidth tag 64 KiB", STOCK, 4.9, "message rate up to 64 KiB"),
            (
                "scattered get 45 KiB, 100,000 pieces",
                STOCK,
                9.9,
                "scattered pieces",
            ),
            ("latency put 8 B", STOCK, 0.99, "latency"),
            ("bandwidth get 16 MiB", BARE, 0.98, "bandwidth from 16 MiB"),
            ("perftest ucp_get 8 B", STOCK, 0.96, "every workload"),
        ]:
            found = self.unmet(name, column, seconds, seconds)
            self.assertEqual(found, {target: MISSED})

    def test_other_sizes_are_not_held_to_them(self) -> None:
        self.assertEqual(self.unmet("bandwidth put 256 KiB", STOCK, 1, 1), {})
        self.assertEqual(self.unmet("bandwidth put 4 MiB", BARE, 0.5, 0.5), {})

    def test_turns_on_both_sides_of_a_target_decide_nothing(self) -> None:
        for turns in [(0.99, 2, 2), (0.98, 0.98, 2)]:
            found = self.unmet("latency put 8 B", STOCK, *turns)
            self.assertEqual(found, {"latency": UNDECIDED})

    def test_one_turn_decides_nothing(self) -> None:
        found = self.unmet("perftest ucp_get 8 B", STOCK, 0.5)
        self.assertEqual(found, {"every workload": UNDECIDED})

    def report(self, simulated: bool, cards: int = 2) -> Tuple[bool, str]:
        found = {
            "machine": {"simulated": simulated, "cards": cards},
            "quick": False,
            "speed": [
                {"name": name, **{c: {"seconds": row[c]} for c in row}}
                for name, row in self.seconds.items()
            ],
        }
        printed = io.StringIO()
        with contextlib.redirect_stdout(printed):
            return timed.judge(found), printed.getvalue()

    def test_only_two_gpus_get_a_verdict(self) -> None:
        self.assertTrue(self.report(simulated=False)[0])
        self.unmet("latency put 8 B", STOCK, 0.5, 0.5)
        passed, output = self.report(simulated=False)
        self.assertFalse(passed)
        self.assertIn(MISSED, output)

        passed, output = self.report(simulated=False, cards=1)
        self.assertTrue(passed)
        self.assertIn("for two cards", output)

        passed, output = self.report(simulated=True)
        self.assertTrue(passed)
        self.assertNotIn(MISSED, output)
        self.assertIn("simulated", output)

    def test_nothing_measured_is_not_a_pass(self) -> None:
        self.assertEqual(set(verdicts({}).values()), {NOT_MEASURED})


class Profile(unittest.TestCase):
    def test_counts_libc_but_not_driver_or_benchmark(self) -> None:
        work = callgrind.Work()
        callgrind.add_work(work, PROFILE.splitlines())
        self.assertEqual(work.instructions, 48)
        self.assertEqual(work.driver_calls, 5)
        self.assertEqual(
            (work.allocations, work.locks, work.system_calls), (3, 4, 6)
        )


if __name__ == "__main__":
    unittest.main()
