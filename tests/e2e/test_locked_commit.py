"""A read under the table's Hive lock stands in for a commit's check. The guard's clock stands still."""

import pytest

from harness.client import CONFLICT_TEXT
from harness.iceberg import SCHEMA, catalog
from harness.locks import SHARED_READ, lock, unlock
from harness.tables import iceberg_table
from harness.wiretap import wiretap

CHECK = b"get_table_objects_by_name_req"


@pytest.fixture
def tap(metastore):
    with wiretap(metastore.address) as address_and_segments:
        yield address_and_segments


@pytest.fixture
def guard(start_guard, tap, clock):
    guard = start_guard(tap[0], environment=clock.environment)
    with clock.stopped():
        yield guard


@pytest.fixture
def table(direct, database):
    return direct.create_table(iceberg_table(database))


def checks(tap):
    """Both a call and its reply name the method."""
    return b"".join(segment.payload for segment in tap[1]).count(CHECK) / 2


def test_pyiceberg_commits_with_no_check(guard, tap, database):
    table = catalog(guard.address).create_table((database, "events"), SCHEMA)
    for owner in ("first", "second"):
        before = table.metadata_location
        table.transaction().set_properties(owner=owner).commit_transaction()
        record = guard.records()[-1]
        assert (record["rule"], record["stored_location"]) == ("commit", before)
    assert checks(tap) == 0


def test_a_pooled_client_may_lock_on_another_connection(guard, tap, connect, client, direct, table):
    number = lock(connect(guard), table.database)
    newer = client.commit(client.read(table))
    unlock(connect(guard), number)
    assert (checks(tap), direct.stored(table).pointer) == (0, newer.pointer)


@pytest.mark.parametrize(
    "why", ["old", "not the last call", "unlocked since", "shared", "another host's", "round the guard"]
)
def test_any_other_read_does_not_hide_a_commit(guard, tap, clock, connect, client, direct, table, why):
    locker = connect(guard, source="127.0.0.7") if why == "another host's" else connect(guard)
    kind = {"kind": SHARED_READ} if why == "shared" else {}
    number = lock(direct if why == "round the guard" else locker, table.database, **kind)
    late = client.read(table).committed()
    if why == "old":
        clock.skip(1)
    if why == "not the last call":
        client.call("get_all_databases")
    unlock(locker if why == "unlocked since" else direct, number)
    newer = direct.commit(table)

    assert "rule forked-commit" in client.refused(late)
    assert (checks(tap), direct.stored(table).pointer) == (1, newer.pointer)


def test_a_commit_through_the_guard_that_ignores_the_lock_is_kept(guard, connect, client, direct, table):
    number = lock(client, table.database)
    late = client.read(table).committed()
    newer = connect(guard).commit(table)
    assert CONFLICT_TEXT in client.refused(late)
    unlock(client, number)
    assert direct.stored(table).pointer == newer.pointer
