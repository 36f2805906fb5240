"""Commits through three guards while the cluster is broken again and again, and counts what was lost."""

import argparse
import contextlib
import random
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from chaos.faults import Faults, Outage
from chaos.load import Load
from harness.cluster import cluster
from harness.guard import Guard
from harness.metastore import Metastore
from harness.postgres import Postgres
from harness.support import ROOT
from harness.zookeeper import ZooKeeper

#: The most seconds that commits may stop for.
LIMITS = {Faults.KILL: 15.0, Faults.ORDERLY_STOP: 2.0}
CONTROL_COMMITS = 300


def without_cluster(options: argparse.Namespace, scratch: Path, servers: Sequence[Metastore]) -> int:
    upstreams = [server.address for server in servers]
    with contextlib.ExitStack() as stack:
        guards = [
            stack.enter_context(Guard(options.guard, scratch / f"alone{n}", upstreams)) for n in range(3)
        ]
        with Load([guard.address for guard in guards], servers, "alone", options.seed) as load:
            load.wait_for_commits(CONTROL_COMMITS)
    lost = len(load.lost())
    print(f"No cluster, and no faults: {lost} of {len(load.commits)} acknowledged commits lost.")
    return lost


def report(outages: Sequence[Outage]) -> bool:
    """Prints how long each kind of fault stopped commits, and returns whether that was within the limits."""
    print("\n| fault | times | commits stop for, median | longest | limit |\n|---|---|---|---|---|")
    for fault in sorted({outage.fault for outage in outages}):
        seconds = [outage.seconds for outage in outages if outage.fault == fault]
        limit = f"{LIMITS[fault]:g} s" if fault in LIMITS else ""
        print(f"| {fault} | {len(seconds)} | {median(seconds):.1f} s | {max(seconds):.1f} s | {limit} |")
    return all(outage.seconds <= LIMITS.get(outage.fault, outage.seconds) for outage in outages)


def with_cluster(options: argparse.Namespace, scratch: Path, servers: Sequence[Metastore]) -> bool:
    chance = random.Random(options.seed)
    outages: list[Outage] = []
    with ZooKeeper(scratch / "zookeeper") as zookeeper:
        with cluster(
            options.guard, scratch, [server.address for server in servers], zookeeper.address
        ) as members:
            with Load([member.address for member in members], servers, "together", options.seed) as load:
                while len(outages) < options.faults or len(load.commits) < options.commits:
                    for outage in Faults(members, zookeeper, load).round(chance, commits_between=40):
                        outages.append(outage)
                        print(
                            f"{len(outages):3}. {outage.fault}: no commit for {outage.seconds:.1f} s",
                            flush=True,
                        )
    in_time, lost = report(outages), load.lost()
    print(
        f"\nA cluster, {len(outages)} faults: {len(lost)} of {len(load.commits)} acknowledged commits lost."
    )
    for commit in lost:
        print(f"lost: {commit.pointer} of {commit.table}")
    return in_time and not lost


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev chaos", description=__doc__)
    parser.add_argument("--guard", type=Path, default=ROOT / "build/hms-guard", help="the binary to test")
    parser.add_argument("--faults", type=int, default=50, help="at least this many")
    parser.add_argument("--commits", type=int, default=2000, help="at least this many")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    scratch = Path(tempfile.mkdtemp(prefix="hms-guard-chaos-"))
    print(f"The logs are in {scratch}, which is removed if all goes well.", flush=True)
    with (
        Postgres() as database,
        database.metastore(scratch / "a") as a,
        database.metastore(scratch / "b") as b,
    ):
        if without_cluster(options, scratch, [a, b]) == 0:
            print("So this load would prove nothing of a cluster. Try another --seed.")
            return 1
        if not with_cluster(options, scratch, [a, b]):
            return 1
    shutil.rmtree(scratch)
    return 0


sys.exit(main())
