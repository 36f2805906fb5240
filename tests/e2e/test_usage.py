"""`hms-guard usage`: what counts, how it follows names, and that it never overstates."""

import csv
import io
import os
import re
import shutil
import signal
import socket

import pytest

from harness import store
from harness.client import Client, DeclaredError
from harness.guard import guard_environment, run_guard
from harness.support import wait_until
from harness.tables import hive_table, iceberg_table, partition
from harness.usage import usage

DAY = 86400


def put(server, *names):
    return [server.put(hive_table("db", name)) for name in names]


def read(guard, *tables, **who):
    with Client(guard.address, **who) as client:
        for table in tables:
            client.read(table)


def rename(guard, table, name):
    with Client(guard.address) as client:
        return client.alter(table.renamed(name), name=table.name)


def days_later(clock, days):
    """Options for a report that is made then."""
    clock.shift(days * DAY)
    return {"env": guard_environment(clock.environment)}


def let_days_pass(guard, clock, days):
    """The guard is paused meanwhile, so that it sees both clocks move at once."""
    wait_until(guard.is_asleep, "the guard to be idle")
    guard.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, guard.process.pid, os.WSTOPPED)
    clock.shift(days * DAY)
    clock.skip(days * DAY)
    guard.process.send_signal(signal.SIGCONT)
    guard.admin.status()
    return {"env": guard_environment(clock.environment)}


@pytest.mark.parametrize("mode", ["enforce", "shadow"])
def test_reads_count_by_user_and_address_while_the_guard_runs(
    mode, binary, metastore, start_guard, connect, direct, database
):
    guard = start_guard(metastore.address, "--mode", mode, admin=True)
    parted = direct.create_table(hive_table(database, "parted", partitioned_by="day"))
    listed, written, touched = (
        direct.create_table(iceberg_table(database, name)) for name in ("listed", "written", "touched")
    )
    ann, bob = connect(guard, user="ann", source="127.0.0.7"), connect(guard, user="bob", source="127.0.0.8")
    ann.read(parted)
    ann.call("get_partition_names", {1: database.upper(), 2: "PARTED"})
    bob.read(parted)
    bob.call("add_partition", {1: partition(parted, "1")})
    bob.stored(listed)
    bob.commit(written)
    bob.alter(bob.read(touched).touched())
    with pytest.raises(DeclaredError):
        bob.get_table(database, "absent")

    expected = {"parted": 3, "touched": 1, "written": 0}
    found = wait_until(lambda: (each := usage(binary, guard)).reads == expected and each, "the counts")

    assert found.readers("parted") == [("bob", "127.0.0.8", 1), ("ann", "127.0.0.7", 2)]
    assert [name for name, row in found.rows.items() if row["last_write"]] == ["parted", "written"]
    row = found.rows["parted"]
    assert list(row) == [
        *("catalog", "database", "table", "reads", "last_read", "last_write", "observed_since", "readers")
    ]
    assert row["observed_since"] <= row["last_read"] == row["readers"][0]["last_read"] <= row["last_write"]
    busiest = [{"source_ip": "127.0.0.8", "user": "bob", "calls": 8}]
    wait_until(lambda: guard.admin.status()["busiest_callers"][:1] == busiest, "the last call's batch")
    assert guard.admin.status()["busiest_tables"][0] == {"table": f"{database}.parted", "calls": 4}


def test_upstream_adds_the_tables_that_nobody_used(binary, release, start_guard):
    guard = start_guard(release.address)
    database = f"usage_{guard.address.port}"
    with Client(release.address) as direct:
        direct.create_database(database)
        hot, _, gone = (direct.create_table(hive_table(database, name)) for name in ("hot", "cold", "gone"))
        read(guard, hot, gone)
        direct.drop_table(gone)
    guard.stop()

    everything = usage(binary, guard, "--upstream", release.address, database=database)
    unread = usage(binary, guard, "--upstream", release.address, "--unread-for", "1d", database=database)

    assert everything.reads == {"cold": 0, "gone": 1, "hot": 1}
    assert unread.reads == {"cold": 0}
    assert "shorter than --unread-for" in unread.notes
    assert "did not exist yet" in unread.notes
    assert "1 table that somebody read cannot be found" in unread.notes


def test_a_table_in_another_catalog_is_another_table(binary, newest_metastore, start_guard, tmp_path):
    guard = start_guard(newest_metastore.address)
    name = f"usage_catalog_{guard.address.port}"
    with Client(newest_metastore.address) as direct:
        direct.call("create_catalog", {1: {1: {1: name, 3: f"file:{tmp_path}"}}})
        direct.create_database(name)
        direct.call("create_database", {1: {1: name, 4: {}, 8: name}})
        table = direct.create_table(hive_table(name))
        direct.create_table(hive_table(name).with_fields({17: name}))
    read(guard, table)
    guard.stop()

    unread = usage(binary, guard, "--upstream", newest_metastore.address, "--unread-for", "1d", database=name)

    assert unread.rows[table.name]["catalog"] == name


def test_a_database_that_cannot_be_listed_is_left_out(binary, scripted, start_guard):
    guard = start_guard(scripted.address)
    guard.stop()
    put(scripted, "cold")
    scripted.on("get_all_databases", {0: ["remote", "db"]})
    scripted.on("get_all_tables", lambda call, _: {0: ["cold"]} if call.body[1] == "db" else {1: {1: "down"}})

    found = usage(binary, guard, "--upstream", scripted.address, "--unread-for", "1d")

    assert found.reads == {"cold": 0}
    assert "the database remote is left out: down" in found.notes


def test_counts_follow_renames_and_drops(binary, scripted, start_guard, connect):
    guard = start_guard(scripted.address)
    old, dropped = put(scripted, "old", "dropped")
    doomed = scripted.put(hive_table("doomed", "inside"))
    scripted.on("drop_database", {})
    read(guard, old, old, dropped, doomed)
    rename(guard, rename(guard, old, "between"), "new")
    client = connect(guard)
    client.drop_table(dropped)
    client.call("drop_database", {1: "doomed", 2: True, 3: True})
    client.create_table(dropped)
    client.read(client.create_table(old))
    guard.stop()

    assert usage(binary, guard).reads == {"dropped": 0, "new": 2, "old": 1}


def test_a_rename_by_one_guard_takes_along_what_another_counted(binary, scripted, start_guard, connect):
    one, other = start_guard(scripted.address), start_guard(scripted.address)
    moved, dropped, reused = put(scripted, "moved", "dropped", "reused")
    read(one, moved, dropped, reused, user="ann")
    rename(one, rename(other, moved, "between"), "arrived")
    connect(other).drop_table(dropped)
    rename(other, reused, "backup")
    read(one, connect(other).create_table(reused), user="ann")
    one.stop()
    other.stop()

    found = usage(binary, one, other, one)

    assert found.reads == {"arrived": 1, "backup": 0, "reused": 2}
    assert found.readers("backup") == [(None, None, 0)], "one of ann's reads of the name may have been of it"
    assert usage(binary, one, other, "--unread-for", "1d").reads == {}


def test_a_rename_without_an_answer_may_have_been_made(binary, scripted, start_guard):
    guard = start_guard(scripted.address, "--fence-linger", 0)
    scripted.on("alter_table_with_environment_context", lambda _, connection: connection.reset())
    with pytest.raises((EOFError, ConnectionError)):
        rename(guard, *put(scripted, "old"), "new")
    guard.stop()

    assert usage(binary, guard).rows["new"]["last_read"]


def test_crawlers_can_be_left_out_but_summed_readers_cannot(binary, scripted, start_guard):
    guard = start_guard(scripted.address)
    crawled, scanned, used, crowded = put(scripted, "crawled", "scanned", "used", "crowded")
    read(guard, used, crowded, user="ann")
    read(guard, crawled, used, user="crawler")
    read(guard, scanned, source="127.0.1.1")
    for host in range(1, 17):
        read(guard, crowded, user="indexer", source=f"127.0.2.{host}")
    guard.stop()
    ignore = ("--ignore-user", "crawler", "indexer", "--ignore-source=10.0.0.0/8", "127.0.1.0/24")

    readers = usage(binary, guard).readers("crowded")
    assert (len(readers), readers[0], readers[-1]) == (17, ("indexer", "127.0.2.16", 1), (None, None, 1))
    assert usage(binary, guard, *ignore).reads == {"crawled": 0, "crowded": 1, "scanned": 0, "used": 1}
    assert usage(binary, guard, *ignore, "--unread-for", "1d").reads == {"crawled": 0, "scanned": 0}


def test_a_long_watch_names_the_tables_that_went_cold(binary, scripted, start_guard, clock):
    guard = start_guard(scripted.address, environment=clock.environment, admin=True)
    cold, hot = put(scripted, "cold", "hot")
    read(guard, cold, hot)
    later = let_days_pass(guard, clock, 40)
    read(guard, hot)
    guard.stop()

    found = usage(binary, guard, "--unread-for", "30d", **later)

    assert found.reads == {"cold": 1}
    assert re.search(r"Watched since \S+, for 40d", found.notes)
    assert "shorter than" not in found.notes
    assert "shorter than" in usage(binary, guard, "--unread-for", "50d", **later).notes


def test_time_that_the_clock_skipped_was_not_watched(binary, scripted, start_guard, clock):
    guard = start_guard(scripted.address, environment=clock.environment)
    wait_until(lambda: "for 0" not in usage(binary, guard).notes, "the first counts")
    later = days_later(clock, 40)
    read(guard, *put(scripted, "any"))
    guard.stop()

    assert re.search("A gap of (39|40)d", usage(binary, guard, **later).notes)


def test_a_stop_and_a_kill_each_leave_a_gap(binary, scripted, start_guard, clock):
    guard = start_guard(scripted.address, environment=clock.environment)
    (table,) = put(scripted, "events")
    read(guard, table)
    guard.stop()
    later = days_later(clock, 3)
    guard.start()
    read(guard, table)
    wait_until(lambda: usage(binary, guard, **later).reads == {"events": 2}, "the read to be stored")
    guard.kill()

    found = usage(binary, guard, "--unread-for", "7d", **days_later(clock, 8))

    assert found.reads == {}
    assert re.search("A gap of [23]d, .*: no guard was running", found.notes)
    assert re.search("A gap of [45]d, .*: the guard was killed", found.notes)
    assert "warning: There are 2 gaps within --unread-for" in found.notes


def test_a_connection_that_was_relayed_unread_is_a_gap(binary, scripted, start_guard):
    guard = start_guard(scripted.address, "--mode", "shadow")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        blind = start_guard(":".join(map(str, silent.getsockname())), "--mode", "shadow")
        with socket.create_connection(blind.address) as client:
            client.sendall(b"\xffno Thrift at all" * 8)
            blind.wait_for_log("relayed unguarded")
    blind.stop()
    guard.stop()

    assert "relayed connections that it could not read" in usage(binary, guard, blind).notes
    assert "could not read" not in usage(binary, guard).notes


def test_a_writer_that_goes_round_the_guard_is_warned_of(binary, scripted, start_guard):
    guard = start_guard(scripted.address)
    table = scripted.put(iceberg_table("db"))
    read(guard, table)
    read(guard, scripted.put(table.committed()))
    guard.stop()

    found = usage(binary, guard)

    assert "warning: Writers went round the guard" in found.notes
    assert found.rows[table.name]["last_write"]


def test_a_missing_member_of_a_cluster_is_warned_of(binary, scripted, start_cluster):
    leader, standby = start_cluster(scripted.address)
    read(standby, *put(scripted, "events"), source="127.0.0.7")
    wait_until(lambda: "had 2 members" in usage(binary, standby).notes, "the standby's counts")
    standby.stop()
    leader.stop()

    both, alone = usage(binary, leader, standby), usage(binary, standby, "--unread-for", "1s")

    assert both.readers("events") == [(None, "127.0.0.7", 1)]
    assert "members" not in both.notes
    assert "watched for only 0" in alone.notes


def test_counts_that_do_not_fit_shorten_the_watch(binary, scripted, start_guard):
    guard = start_guard(scripted.address, "--state-size", "1MiB", "--ledger-size", 0)
    scripted.on("get_partition_names", {0: ["day=1"]})
    names = [f"{number:04}{'x' * 700}" for number in range(600)]
    with Client(guard.address) as client:
        for name in names:
            client.call("get_partition_names", {1: "db", 2: name})
    guard.stop()

    found = usage(binary, guard)

    assert 100 < len(found.rows) < len(names)
    assert list(found.rows) == names[-len(found.rows) :]
    assert "Older counts were removed" in found.notes
    assert sum(file.stat().st_size for file in store.folder_of(guard).iterdir()) <= 2**20


def test_counts_wait_for_a_stalled_store(binary, scripted, start_guard):
    guard = start_guard(scripted.address, admin=True)
    scripted.on("get_partition_names", {0: ["day=1"]})
    counted = [{"table": "db.events", "calls": 2}]
    with Client(guard.address) as client:
        # A table's first call waits for the store.
        client.call("get_partition_names", {1: "db", 2: "events"})
        with store.stalled(guard):
            client.call("get_partition_names", {1: "db", 2: "events"})
            wait_until(lambda: guard.admin.status()["busiest_tables"] == counted, "a batch to be closed")
    guard.stop()

    assert usage(binary, guard).reads == {"events": 2}


def test_a_store_that_was_set_aside_is_named(binary, scripted, start_guard):
    guard = start_guard(scripted.address)
    guard.stop()
    (store.folder_of(guard) / store.FILE).write_bytes(b"no database" * 1000)
    refused = run_guard(binary, "usage", "--state-dir", guard.state_home / "hms-guard")
    guard.start()
    guard.stop()

    assert (refused.returncode, "cannot read the store in" in refused.stderr) == (2, True)
    assert "A corrupt store was set aside" in usage(binary, guard).notes


@pytest.mark.parametrize(
    ("table", "column"), [("usage", "new_db"), ("usage_periods", "members"), ("usage_totals", "batch")]
)
def test_a_fault_in_the_counts_does_not_cost_the_ledger(scripted, start_guard, table, column):
    guard = start_guard(scripted.address)
    orders = scripted.put(iceberg_table("db", "orders", "s3://lake/orders/metadata/00000-0.metadata.json"))
    read(guard, orders)
    guard.stop()
    folder = store.folder_of(guard)
    store.query(folder, f"ALTER TABLE {table} DROP COLUMN {column}")

    guard.start()
    rename(guard, put(scripted, "old")[0], "new")
    guard.stop()

    assert not (folder / f"{store.FILE}.corrupt").exists()
    assert ("orders",) in store.query(folder, "SELECT name FROM tables")
    guard.wait_for_log(f"no such column: {column}")


def test_names_stay_text_and_a_report_leaves_no_file(binary, scripted, start_guard, tmp_path):
    guard = start_guard(scripted.address)
    read(guard, scripted.put(hive_table("=1+1", '-x",\x1b;@y')), user="+cmd|\n")
    guard.stop()
    copy = shutil.copytree(store.folder_of(guard), tmp_path / "a copy?%20#")
    before = {file.name: file.read_bytes() for file in copy.iterdir()}

    cells = run_guard(binary, "usage", "--state-dir", copy, "--format", "CSV").stdout
    text = run_guard(binary, "usage", "--state-dir", copy).stdout

    (row,) = csv.DictReader(io.StringIO(cells))
    assert (row["database"], row["table"], row["reads"]) == ("'=1+1", "'-x\",\\x1b;'@y", "1")
    assert row["readers"].startswith("'+cmd|\\")
    assert "Watched since" in text
    assert re.search(r'^=1\+1\.-x",\\x1b;@y +1 .* at 127\.0\.0\.1 \(1\)$', text, re.MULTILINE)
    assert {file.name: file.read_bytes() for file in copy.iterdir()} == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "--state-dir"),
        (("--state-dir", "."), "there is no store in ."),
        (("--state-dir", "absent"), "cannot read absent: No such file"),
        (("--state-dir", ".", "--unread-for", "90"), "--unread-for: "),
        (("--state-dir", ".", "--ignore-source", "crawler"), "--ignore-source: "),
        (("--state-dir", ".", "--format", "html"), "--format: "),
    ],
)
def test_a_mistake_is_named(binary, tmp_path, arguments, message):
    done = run_guard(binary, "usage", *arguments, cwd=tmp_path)

    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
