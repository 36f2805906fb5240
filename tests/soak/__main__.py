"""Plays all the faults together for a long time, and checks that the guard neither leaks nor loses."""

import argparse
import contextlib
import itertools
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

from harness.support import ROOT
from soak import faults
from soak.rig import Rig

#: The share of one core that the soak and its guards may use.
LOAD = 0.2
CUTS_IN_A_ROUND = 60
#: How far the plain guard's memory may rise from the second quarter of the run to the last.
MOST_GROWTH = 512 * 1024
FLAGS = (
    "--fence-linger",
    "20ms",
    "--stall-timeout",
    "5s",
    "--ledger-size",
    "256KiB",
    "--state-size",
    "1MiB",
    "--audit-buffer",
    "16KiB",
)


class Soak:
    """The faults of one guard. One that is `killed` keeps its disk, since a crash loses what still waits."""

    def __init__(self, rig: Rig, chance: random.Random, killed: bool) -> None:
        self.rig = rig
        self.chance = chance
        self.killed = killed
        self._fill_store()
        self.tables = [rig.new_table(name) for name in "abcd"]
        self.sizes = faults.measure_legs(rig, self.tables[0])
        self.played: Counter[str] = Counter()
        self.memory: list[int] = []
        self.descriptors: list[int] = []

    def _fill_store(self) -> None:
        """SQLite's cache grows with the file, so memory is flat only once that is full."""
        names = (f"early{number}" for number in itertools.count())
        with self.rig.connect() as client:
            while not self.rig.admin.metrics()["store_evictions_total"]:
                for name in itertools.islice(names, 100):
                    client.read(self.rig.new_table(name))

    def cpu_seconds(self) -> float:
        return int(Path(f"/proc/{self.rig.guard.process.pid}/schedstat").read_text().split()[0]) / 1e9

    def _begin_lasting_faults(self, stack: contextlib.ExitStack) -> None:
        rig, chance, table = self.rig, self.chance, self.tables[1]
        leg = chance.choice(faults.SERVER_LEGS[1:])
        stuck = rig.server.put(rig.next_commit(rig.server.stored(self.tables[0]).renamed("s")))
        lasting = {
            "full disks": rig.full_disk(),
            "stalled audit pipes": rig.stalled_pipe(),
            "stalled readers": faults.stalled_reader(rig, table),
            "stalled writers": faults.stalled_writer(rig, table, chance.randrange(self.sizes["call"])),
            "stalled servers": faults.stalled_server(rig, stuck, self.sizes, leg, self.sizes[leg] // 2),
        }
        spared = list(lasting)[:2] if self.killed else [chance.choice(list(lasting)[:2])]
        for name, fault in lasting.items():
            if name not in spared and chance.random() < 0.6:
                stack.enter_context(fault)
                self.played[name] += 1

    def play_round(self) -> None:
        rig, chance = self.rig, self.chance
        with contextlib.ExitStack() as stack, rig.connect() as client:
            self._begin_lasting_faults(stack)
            for number in range(CUTS_IN_A_ROUND):
                table, leg = chance.choice(self.tables), chance.choice(faults.LEGS)
                copy = client.read(rig.commit(client, table))
                how = chance.choice(["close", "reset"])
                faults.cut(rig, table, self.sizes, leg, chance.randrange(self.sizes[leg]), how)
                rig.commit(client, table)
                client.alter(copy.touched())
                # Tables come and go, so that the ledger must evict.
                passing = rig.commit(client, rig.new_table(f"n{self.played['cuts']}"))
                client.drop_table(passing)
                self.played["cuts"] += 1
                if number % 20 == 0:
                    rig.clock.shift(chance.randint(-(10**8), 10**8))
                    self.played["clock jumps"] += 1
        rig.wait_until_idle()
        assert not rig.server.violations, rig.server.violations
        self.memory.append(rig.guard.memory("VmRSS"))
        # A health check or the metrics' own connection may be open at any one moment.
        self.descriptors.append(min(len(rig.descriptors()) for _ in range(3)))
        # The list of the busiest tables grows for five minutes. Let those be five rounds.
        rig.clock.skip(60 * len(self.memory))
        if self.killed:
            faults.kill_during_commits(rig, self.tables[0], chance.randint(1, 5))
            self.played["kills"] += 1


def quarters(samples: list[int]) -> list[float]:
    return [median(samples[len(samples) * n // 4 : len(samples) * (n + 1) // 4]) for n in range(4)]


def report(name: str, soak: Soak) -> bool:
    """Checks the books, prints the figures, and returns whether memory and descriptors were flat."""
    dropped = soak.rig.check_books()
    memory, descriptors = quarters(soak.memory), quarters(soak.descriptors)
    print(f"{name}: " + ", ".join(f"{count} {fault}" for fault, count in sorted(soak.played.items())))
    print(f"  {len(soak.rig.acknowledged)} acknowledged commits, none lost; {dropped} records dropped")
    print("  median by quarter: resident KiB", *(f"{size / 1024:.0f}" for size in memory), end="")
    print(", descriptors", *(f"{count:g}" for count in descriptors))
    return descriptors[3] <= descriptors[1] + 1 and (name != "plain" or memory[3] <= memory[1] + MOST_GROWTH)


def run(options: argparse.Namespace, scratch: Path) -> bool:
    chance = random.Random(options.seed)
    with contextlib.ExitStack() as stack:
        soaks = {}
        for name in ("plain", "sanitized", "killed"):
            binary = options.sanitized if name == "sanitized" else options.guard
            own = ("--audit-wait", "60s") if name == "killed" else ()
            rig = Rig(binary, scratch / name, *FLAGS, *own)
            # Or glibc moves large messages to the heap, and what it keeps of them looks like growth.
            rig.guard.environment["MALLOC_MMAP_THRESHOLD_"] = str(128 * 1024)
            soaks[name] = Soak(stack.enter_context(rig), chance, killed=name == "killed")
        start, own_cpu, guards_cpu = time.monotonic(), time.process_time(), 0.0
        while time.monotonic() < start + options.minutes * 60 or len(soaks["killed"].memory) < 4:
            for soak in soaks.values():
                before = soak.cpu_seconds()
                soak.play_round()
                guards_cpu += max(soak.cpu_seconds() - before, 0)
                used = time.process_time() - own_cpu + guards_cpu
                time.sleep(max(used / LOAD - (time.monotonic() - start), 0))
        flat = [report(name, soak) for name, soak in soaks.items()]
    print("Each guard stopped cleanly, and LeakSanitizer found nothing.")
    return all(flat)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--guard", type=Path, default=ROOT / "build/hms-guard")
    parser.add_argument("--sanitized", type=Path, default=ROOT / "build-sanitize/hms-guard")
    options = parser.parse_args()
    scratch = Path(tempfile.mkdtemp(prefix="hms-guard-soak-"))
    print(f"The guards' logs are in {scratch}, which stays if the soak fails.", flush=True)
    if not run(options, scratch):
        print("Memory or descriptors grew.")
        return 1
    shutil.rmtree(scratch)
    return 0


if __name__ == "__main__":
    sys.exit(main())
