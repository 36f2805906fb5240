"""`repair`, and the snapshots that records name."""

import getpass
import json
import os
import shlex
import subprocess

import pytest

from harness.client import Client
from harness.guard import guard_environment, run_guard
from harness.pki import Authority
from harness.scripted import ScriptedServer
from harness.support import PATIENCE, free_address, in_background, wait_until
from harness.tables import hive_table, iceberg_table, new_pointer
from harness.wire import Codec


@pytest.fixture
def repair(binary):
    def run(table, through, *flags):
        return run_guard(binary, "repair", f"{table.database}.{table.name}", "--through", through, *flags)

    return run


@pytest.fixture
def paste(binary):
    """Runs the last line of a command's output in a shell."""

    def run(done):
        environment = guard_environment({"PATH": f"{binary.absolute().parent}:{os.defpath}"})
        command = ["bash", "-c", done.stdout.splitlines()[-1]]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE)

    return run


def test_a_table_is_repointed_and_the_printed_command_undoes_that(
    repair, paste, start_guard, release, release_database, connect
):
    guard = start_guard(release.address)
    client = connect(guard)
    first = client.create_table(iceberg_table(release_database).with_parameters({"comment": "kept"}))
    second = client.commit(first, new_pointer(1, "s3://lake/it's; $(x) `y`/metadata"))
    before = client.stored(first)

    done = repair(first, guard.address, "--to", first.pointer)
    assert done.returncode == 0, done.stderr
    assert f"was: {second.pointer}\n  now: {first.pointer}\n" in done.stdout
    assert guard.last_verdict() == ("pass", "deliberate", "applied")
    assert guard.records()[-1]["user"] == getpass.getuser()
    assert client.stored(first) == before.committed(first.pointer)

    undone = paste(done)
    assert undone.returncode == 0, undone.stderr
    assert client.stored(first) == before

    newest = client.commit(before)
    assert "has moved on" in paste(undone).stderr
    assert client.stored(first).pointer == newest.pointer


def test_the_usual_catalog_can_be_named_to_a_server_that_has_none(binary, guard, client, database):
    table, to = client.create_table(iceberg_table(database)), new_pointer()
    done = run_guard(
        binary, "repair", f"hive.{database}.{table.name}", "--through", guard.address, "--to", to
    )
    assert (done.returncode, client.stored(table).pointer) == (0, to), done.stderr


def test_it_reads_without_firing_a_listener(repair, guard, metastore, client, database):
    table = client.create_table(iceberg_table(database))
    metastore.listener.write_back_reads(database, table.name, 0)
    assert repair(table, guard.address, "--accept").returncode == 0
    assert guard.last_verdict() == ("pass", "deliberate", "applied")
    assert client.stored(table) == table


@pytest.mark.parametrize("wish", [["--accept"], ["--to", new_pointer(7)]], ids=["accept", "to"])
@pytest.mark.parametrize("action", ["default", "audit"])
def test_it_changes_nothing_if_a_commit_lands_meanwhile(repair, start_guard, scripted, connect, wish, action):
    guard = start_guard(scripted.address, f"--rule-stale-pointer={action}", f"--rule-forked-commit={action}")
    writer = connect(guard)
    table = writer.create_table(iceberg_table("db"))
    commits = []

    def pass_on(call, _):
        if call.method.startswith("alter_table"):
            commits.append(writer.commit(table))
        onward.send(call.method, call.body)
        return onward.receive().body

    onward = connect(guard)
    with ScriptedServer() as slow_link:
        for method in (
            "get_table_objects_by_name_req",
            "get_config_value",
            "alter_table_with_environment_context",
        ):
            slow_link.on(method, pass_on)
        done = repair(table, slow_link.address, *wish)
    assert (done.returncode, done.stdout) == (2, "")
    assert "another commit came first" in done.stderr and "Nothing was changed" in done.stderr
    assert [scripted.stored(table)] == commits


SHADOWED = {
    "the guard": "[guard]\nmode = shadow\n",
    "the table": "[scope s]\ntables = *.events\nmode = shadow\n",
    "the caller": "[scope s]\nsources = 127.0.0.1\nmode = shadow\n",
    "all but another table": "[guard]\nmode = shadow\n[scope s]\ntables = *.other\nmode = enforce\n",
}


@pytest.mark.parametrize("what", [*SHADOWED, "no guard"])
def test_it_changes_nothing_unless_a_guard_enforces(repair, start_guard, metastore, direct, database, what):
    peer = start_guard(metastore.address, config=SHADOWED[what]) if what in SHADOWED else metastore
    table = direct.create_table(iceberg_table(database))
    done = repair(table, peer.address, "--to", new_pointer())
    assert done.returncode == 2 and "is not a guard in enforce mode" in done.stderr
    assert direct.stored(table) == table


@pytest.mark.parametrize("codec", [Codec("compact"), Codec("binary", framed=True)], ids=["compact", "framed"])
def test_a_scope_that_enforces_is_enough_in_any_transport(binary, start_guard, codec):
    scope = "[guard]\nmode = shadow\n[scope s]\ntables = spark.db.*\nmode = enforce\n"
    with ScriptedServer(codec) as server:
        guard = start_guard(server.address, config=scope)
        table, to = server.put(iceberg_table("db", "a.b").with_fields({17: "spark"})), new_pointer()
        done = run_guard(binary, "repair", "spark.db.`a.b`", "--through", guard.address, "--to", to)
        assert done.returncode == 0, done.stderr
        assert server.stored(table) == table.committed(to)
        assert "repair 'spark.db.`a.b`' " in done.stdout


def test_it_speaks_tls_to_a_guard_that_it_trusts(repair, start_guard, scripted, tmp_path):
    authority = Authority(tmp_path)
    guard = start_guard(scripted.address, *authority.issue("guard").flags())
    table, to = scripted.put(iceberg_table("db")), new_pointer()
    assert "--upstream-tls-" in repair(table, guard.address, "--to", to).stderr
    assert scripted.stored(table) is table
    done = repair(table, guard.address, "--to", to, "--upstream-tls-ca", authority.certificate)
    assert (done.returncode, scripted.stored(table).pointer) == (0, to), done.stderr


def test_a_lost_reply_is_never_taken_for_success_or_failure(repair, relay, scripted):
    table, to = scripted.put(iceberg_table("db")), new_pointer()
    with scripted.hold("alter_table_with_environment_context") as hold:
        running = in_background(lambda: repair(table, relay.address, "--to", to))
        hold.wait()
        relay.kill()
        done = running.result(PATIENCE)
    assert done.returncode == 2 and "may have been made" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("db.events --accept", "--through"),
        ("db.events --through HOST:PORT --accept", "the address of a guard"),
        ("--through {guard} --accept", "name one table"),
        ("events --through {guard} --accept", "Write DB.TABLE"),
        ("db.events --through {guard}", "either --to or --accept"),
        ("db.events --through {guard} --accept --to s3://l/m.metadata.json", "either --to or --accept"),
        ("db.events --through {guard} --to 00001-a.metadata.json", "whole location"),
        ("db.events --through {guard} --to s3://lake/events/metadata/", "whole location"),
        ("db.other --through {guard} --accept", "there is no table db.other"),
        ("db.events --through {nobody} --accept", "cannot reach"),
    ],
)
def test_a_slip_is_named_and_changes_nothing(binary, start_guard, scripted, arguments, cause):
    table = scripted.put(iceberg_table("db"))
    guard = start_guard(scripted.address).address if "db.other" in arguments else scripted.address
    done = run_guard(binary, "repair", *arguments.format(guard=guard, nobody=free_address()).split())
    assert done.returncode == 2 and cause in done.stderr
    assert scripted.stored(table) is table


def listed(binary, guard):
    """The states of the damaged tables, on which the gauge, the status and `history` must agree."""
    done = run_guard(binary, "history", "--all", "--audit", guard.audit, "--format=json")
    states = [json.loads(line)["state"] for line in done.stdout.splitlines()]
    assert [row["state"] for row in guard.admin.status()["damaged"]] == states
    assert guard.admin.metrics()["damaged_tables"] == len(states)
    return states


@pytest.mark.parametrize("way_out", ["command", "accept_command"])
@pytest.mark.parametrize("keeps_pointer", [True, False], ids=["earlier pointer", "no pointer"])
def test_either_command_of_the_status_page_ends_a_hold(
    binary, start_guard, metastore, connect, direct, database, way_out, keeps_pointer
):
    guard = start_guard(metastore.address, "--settle-time=0", admin=True)
    client = connect(guard)
    backup = client.create_table((iceberg_table if keeps_pointer else hive_table)(database))
    head = client.read(client.commit(backup))
    direct.alter(backup)
    assert client.read(head).pointer == backup.pointer
    guard.wait_for_record(rule="regressed")
    assert listed(binary, guard) == ["regressed"]

    (row,) = guard.admin.status()["damaged"]
    assert (row["held"], row["lost_location"]) == (True, head.pointer)
    done = run_guard(binary, *shlex.split(row[way_out])[1:])
    assert done.returncode == 0, done.stderr
    repaired = client.read(head)
    assert repaired.pointer == (head if way_out == "command" else backup).pointer
    assert listed(binary, guard) == []
    client.commit(repaired)
    assert listed(binary, guard) == []


def test_a_fork_stays_listed_until_it_is_accepted(binary, repair, guard, client, direct, database):
    copy = client.create_table(iceberg_table(database))
    lost = client.alter(with_snapshot(copy, 1))
    direct.alter(with_snapshot(copy, 2))
    client.commit(client.read(copy))
    assert listed(binary, guard) == ["forked"]
    text = run_guard(binary, "history", "--all", "--audit", guard.audit).stdout
    assert f"{lost.pointer} (snapshot {2**62 + 1}, about 250 rows, Flink checkpoint 1)" in text

    assert repair(copy, guard.address, "--accept").returncode == 0
    assert listed(binary, guard) == []
    text = run_guard(binary, "history", f"{database}.events", "--audit", guard.audit).stdout
    assert f"abandoned: {lost.pointer}" in text and "recover" not in text


def test_a_restored_table_is_not_damaged_and_its_next_writer_no_offender(
    binary, guard, client, direct, database
):
    copy = client.create_table(iceberg_table(database))
    client.commit(copy)
    direct.alter(copy.touched())
    assert "forked-commit" in client.refused(copy.committed())
    assert listed(binary, guard) == []
    assert [offender for offender in guard.admin.status()["offenders"] if offender["findings"]] == []


def with_snapshot(table, number, count=None, rows="250"):
    summary = {"added-records": rows, "flink.max-committed-checkpoint-id": str(number), "note": "secret"}
    parameters = {"current-snapshot-id": str(2**62 + number), "snapshot-count": str(count or number)}
    return table.committed().with_parameters({**parameters, "current-snapshot-summary": json.dumps(summary)})


def test_a_record_names_a_snapshot_only_if_the_commit_brings_it(relay, scripted):
    with Client(relay.address) as client:
        first = client.alter(with_snapshot(client.create_table(iceberg_table("db")), 1))
        echo = client.commit(first)
        second = client.alter(with_snapshot(echo, 2, rows="secret"))
        client.alter(with_snapshot(second, 1, count=2))
    members = ("snapshot_id", "added_rows", "flink_checkpoint_id")
    assert [tuple(map(record.get, members)) for record in relay.records(rule="commit")] == [
        (str(2**62 + 1), 250, "1"),
        (None, None, None),
        (str(2**62 + 2), None, "2"),
        (None, None, None),
    ]
    assert "secret" not in relay.audit.read_text()


def test_an_alert_names_the_lost_snapshots_also_after_a_restart(start_guard, scripted, connect):
    guard = start_guard(scripted.address)
    with Client(guard.address) as client:
        copy = client.create_table(iceberg_table("db"))
        first = client.alter(with_snapshot(copy, 1))
        second = client.alter(with_snapshot(client.commit(first), 2, rows="unknown"))
    guard.stop()
    guard.start()
    scripted.put(copy.touched())
    connect(guard).read(copy)
    assert guard.wait_for_record(rule="regressed")["lost_snapshots"] == [
        {
            "location": first.pointer,
            "snapshot_id": str(2**62 + 1),
            "added_rows": 250,
            "flink_checkpoint_id": "1",
        },
        {"location": second.pointer, "snapshot_id": str(2**62 + 2), "flink_checkpoint_id": "2"},
    ]


def test_a_standby_counts_a_damaged_table_until_it_is_accepted(repair, start_cluster, scripted, connect):
    leader, standby = start_cluster(scripted.address)
    client = connect(leader)
    copy = client.create_table(iceberg_table("db"))
    client.commit(copy)
    client.read(scripted.put(copy.committed()))
    standby.admin.wait_for("damaged_tables", 1)
    assert repair(copy, standby.address, "--accept").returncode == 0
    wait_until(lambda: standby.admin.metrics()["damaged_tables"] == 0, "the standby to count no damage")


@pytest.mark.parametrize("mode", ["enforce", "shadow"])
def test_through_a_standby_the_leader_answers(repair, start_cluster, scripted, mode):
    leader, standby = start_cluster(scripted.address, "--mode", mode)
    table, to = scripted.put(iceberg_table("db")), new_pointer()
    done = repair(table, standby.address, "--to", to)
    expected = (0, to, 1) if mode == "enforce" else (2, table.pointer, 0)
    assert (
        done.returncode,
        scripted.stored(table).pointer,
        len(leader.records(rule="deliberate")),
    ) == expected
