"""Kerberos and delegation tokens, on Hive 3.1, which has both SASL inside TLS and PyIceberg's calls."""

import base64
import contextlib
import dataclasses
import fcntl
import os
import re
import select
import shutil
import socket

import pytest
from thrift.transport.TTransport import TTransportException

from harness.admin import Admin
from harness.client import Client
from harness.daemons import REALM
from harness.deployment import JavaError, tls_client_settings, tls_server_settings
from harness.guard import guard_environment, reload, run_guard
from harness.kerberos_client import AUTH, INTEGRITY, PRIVACY, HandshakeError, KerberosClient
from harness.kerberos_fixtures import (
    ALICE,
    CAROL,
    OOZIE_HOST,
    SASL,
    SERVICE,
    assert_names,
    deploy_kerberized,
    pyicebergs_surviving_commits,
    route_of,
)
from harness.routes import (
    TABLE,
    assert_holds_none_of,
    assert_keeps_commits,
    assert_loses_commits,
    assert_names_each_mismatch,
    assert_streams_a_large_call,
    commit_survives_a_stale_write_back,
    create_table,
    finding_on_the_wire,
    replayed_finding,
    sasl_message,
    scripted_sasl_server,
)
from harness.support import Address, free_address, wait_until
from harness.tables import iceberg_table, new_pointer
from harness.wire import BINARY, Message
from harness.wiretap import wiretap
from harness.zookeeper import Link

pytest_plugins = ["harness.transport_fixtures", "harness.kerberos_fixtures"]


@pytest.fixture(scope="module")
def hive_3(tmp_path_factory, realm, authority):
    """Hive's client takes the protection that it is told to, and PyIceberg the strongest on offer."""
    ports = {
        "sasl": {"hmsguard.protection": "authentication,integrity,privacy"},
        "tls": tls_server_settings(authority),
        "signed": {"hmsguard.protection": "authentication,integrity"},
        "auth only": {"hmsguard.protection": "authentication"},
    }
    with deploy_kerberized(tmp_path_factory.mktemp("kerberos"), "3.1.3", realm, ports) as deployment:
        yield deployment


@pytest.fixture
def kerberos(hive_3, realm):
    return route_of(hive_3, realm, "sasl")


@pytest.fixture
def private(hive_3, realm):
    return route_of(hive_3, realm, "sasl", "privacy")


def with_a_token(route, owner="bob"):
    """The same route for the holder of a delegation token that the route's user asks for, and that token."""
    with route.client() as client:
        token = client("get-token", owner)
    return dataclasses.replace(route, login=[("be", "task"), ("use-token", token)]), token


@pytest.fixture
def inside_tls(kerberos, hive_3, authority):
    return dataclasses.replace(
        kerberos, address=hive_3.ports["tls"], settings=SASL | tls_client_settings(authority)
    )


def test_without_the_guard_commits_are_lost(kerberos, inside_tls, private):
    assert_loses_commits(kerberos)
    assert_loses_commits(with_a_token(kerberos)[0])
    assert_loses_commits(inside_tls)
    assert_loses_commits(private)


def test_the_guard_keeps_commits_without_a_keytab(kerberos, start_guard):
    guard = start_guard(kerberos.address, admin=True)
    assert_keeps_commits(kerberos.to(guard.address), guard)


def test_a_large_call_streams_through(kerberos, start_guard):
    assert_streams_a_large_call(kerberos.to(start_guard(kerberos.address).address))


def test_the_guard_keeps_commits_inside_tls(inside_tls, authority, start_guard):
    upstream = ("--upstream-tls", "--upstream-tls-ca", authority.certificate)
    guard = start_guard(inside_tls.address, *authority.issue("guard").flags(), *upstream, admin=True)
    assert_keeps_commits(inside_tls.to(guard.address), guard)


def test_a_tokens_owner_is_named_and_the_token_is_written_nowhere(kerberos, start_guard, binary, tmp_path):
    capture = tmp_path / "calls.pcapng"
    guard = start_guard(kerberos.address, "--capture", capture, admin=True)
    route, token = with_a_token(kerberos.to(guard.address))
    assert assert_keeps_commits(route, guard)["user"] == "bob"

    # A token is its identifier and its password, each after one byte of length, and then its kind.
    fields = base64.urlsafe_b64decode(token + "==")
    password = fields[fields[0] + 2 :][: fields[fields[0] + 1]]
    assert len(password) >= 20
    assert_holds_none_of(
        guard, capture, token, password, base64.b64encode(password), "response=", "rspauth=", REALM
    )
    assert replayed_finding(binary, capture)["user"] == "bob"


def test_replay_reads_the_real_traffic(kerberos, binary, tmp_path):
    assert finding_on_the_wire(binary, tmp_path, kerberos)["user"] is None
    assert finding_on_the_wire(binary, tmp_path, with_a_token(kerberos)[0])["user"] == "bob"


@pytest.mark.parametrize("guarded", [False, True])
def test_pyicebergs_commits_survive_only_with_the_guard(hive_3, kerberos, iceberg, start_guard, guarded):
    server = hive_3.ports["auth only"]
    guard = start_guard(server, admin=True) if guarded else None
    route = kerberos.to(guard.address if guard else server)
    assert pyicebergs_surviving_commits(route, *iceberg(route.address), guard) == (2 if guarded else 0)


@pytest.mark.parametrize("claim", [{}, {"ugi": "mallory:staff"}], ids=["no claim", "set_ugi"])
def test_pyicebergs_principal_is_named_whatever_it_claims(hive_3, iceberg, start_guard, claim):
    guard = start_guard(hive_3.ports["auth only"])
    iceberg(guard.address, **claim)
    assert {record["user"] for record in guard.records()} == {f"alice@{REALM}"}


def test_set_ugi_names_the_user_where_the_handshake_does_not(start_guard, connect):
    with scripted_sasl_server() as server:
        guard = start_guard(server.address)
        with Client(guard.address, server.codec) as client:
            client.socket.sendall(sasl_message(1, b"GSSAPI") + sasl_message(2, b"a sealed ticket"))
            assert client.stream.read(5) == sasl_message(5, b"")
            client.call("set_ugi", {1: "flink", 2: ["staff"]})
            client.commit(server.put(iceberg_table("sales")))
    assert guard.wait_for_record(rule="commit")["user"] == "flink"


def test_the_server_checks_the_guards_address_against_its_proxy_user_hosts(kerberos, realm, start_guard):
    guard = start_guard(kerberos.address)
    oozie = dataclasses.replace(kerberos, login=[("log-in", f"oozie@{REALM}", realm.keytab("oozie"))])
    with (
        contextlib.closing(Link(kerberos.address, OOZIE_HOST)) as direct,
        contextlib.closing(Link(guard.address, OOZIE_HOST)) as guarded,
    ):
        assert with_a_token(oozie.to(direct.address))[1]
        with pytest.raises(JavaError, match=r"super-user: oozie.* from IP /?127\.0\.0\.1"):
            with_a_token(oozie.to(guarded.address))

        # Alice's list has only the guard's address, which now admits her from any host.
        with pytest.raises(JavaError, match="super-user: alice"):
            with_a_token(kerberos.to(direct.address))
        assert with_a_token(kerberos.to(guarded.address))[1]


@pytest.fixture(params=["ticket", "token"])
def protected(request, kerberos):
    """protected(protection): a route on which calls are signed or encrypted."""

    def route(protection):
        settings = SASL | {"hadoop.rpc.protection": protection}
        direct = dataclasses.replace(kerberos, settings=settings)
        return with_a_token(direct)[0] if request.param == "token" else direct

    return route


@pytest.mark.parametrize(("protection", "name"), [("integrity", "auth-int"), ("privacy", "auth-conf")])
def test_protected_calls_are_refused_with_the_reason(protected, start_guard, protection, name):
    route = protected(protection)
    admin = Admin()
    guard = start_guard(route.address, *admin.flags)
    with pytest.raises(JavaError, match=f"hms-guard.*{name}"), route.to(guard.address).client():
        pass
    admin.wait_for("unguarded_connections_total", 1)
    way = "TLS" if route.login[-1][0] == "use-token" else "kerberos-keytab"
    assert re.search(f"{way}.*allow-unguarded", guard.wait_for_log(name))


@pytest.mark.parametrize(("protection", "name"), [("integrity", "auth-int"), ("privacy", "auth-conf")])
@pytest.mark.parametrize("flag", ["--allow-unguarded", "--mode=shadow"])
def test_protected_calls_are_relayed_unguarded_on_request(
    protected, start_guard, protection, name, flag, tmp_path
):
    route = protected(protection)
    admin = Admin()
    guard = start_guard(route.address, flag, *admin.flags, "--capture", tmp_path / "calls.pcapng")
    assert not commit_survives_a_stale_write_back(route.to(guard.address))
    guard.wait_for_log(name)
    admin.wait_for("unguarded_connections_total", 2)
    guard.stop()
    assert guard.records() == []
    assert not re.search(rb"response=|LAKE\.TEST|alter_table", (tmp_path / "calls.pcapng").read_bytes())


def test_pyicebergs_encrypted_calls_are_refused_unless_allowed(hive_3, iceberg, start_guard):
    guard = start_guard(hive_3.ports["sasl"])
    with pytest.raises(TTransportException, match=r"hms-guard.*auth-conf"):
        iceberg(guard.address)

    _, table = iceberg(start_guard(hive_3.ports["sasl"], "--allow-unguarded").address)
    assert table.refresh().name()[-1] == TABLE


def test_the_host_principal_takes_the_name_that_the_client_dials(kerberos, start_guard):
    guard = start_guard(kerberos.address, address=free_address("127.0.0.9"))
    with pytest.raises(JavaError, match="GSS initiate failed"), kerberos.to(guard.address).client():
        pass

    spelled_out = SASL | {"hive.metastore.kerberos.principal": f"hive/localhost@{REALM}"}
    assert commit_survives_a_stale_write_back(
        dataclasses.replace(kerberos, address=guard.address, settings=spelled_out)
    )

    # The server's key is for this guard's name, and the name by which the guard dials it does not matter.
    assert commit_survives_a_stale_write_back(kerberos.to(start_guard(guard.address).address))


def test_a_client_of_another_transport_is_named(hive_3, start_guard):
    assert_names_each_mismatch(start_guard, hive_3.ports["sasl"], "sasl")


# With the keytab


@pytest.mark.parametrize(
    ("port", "protection", "user"),
    [
        ("auth only", "authentication", ALICE),
        ("sasl", "authentication", ALICE),
        ("sasl", "integrity", ALICE),
        ("sasl", "privacy", CAROL),
    ],
)
def test_with_the_keytab_commits_are_kept_and_the_principal_is_named(
    hive_3, realm, keyed_guard, port, protection, user
):
    route = route_of(hive_3, realm, port, protection, user)
    guard = keyed_guard(route.address, admin=True)
    assert_names(user, assert_keeps_commits(route.to(guard.address), guard), hive_3)


def test_pyicebergs_encrypted_commits_are_kept(private, iceberg, keyed_guard):
    guard = keyed_guard(private.address, admin=True)
    assert pyicebergs_surviving_commits(private.to(guard.address), *iceberg(guard.address), guard) == 2
    assert_names(ALICE, guard.wait_for_record(rule="commit"), private.deployment)


def without_probes(segments):
    """A guard probes a server that takes over a second for its first answer."""
    segments = list(segments)
    probes = {segment.source for segment in segments if b"hms_guard_probe" in segment.payload}
    return [segment for segment in segments if not probes & {segment.source, segment.destination}]


def streams(segments):
    """All that the client sent, and all that the server did."""
    client = segments[0].source
    return [b"".join(s.payload for s in segments if (s.source == client) == side) for side in (True, False)]


@pytest.mark.parametrize("mode", ["enforce", "shadow"])
def test_a_large_ticket_is_named_and_relayed_unchanged(hive_3, realm, alices_ticket, keyed_guard, mode):
    """As large as that of a user with a thousand groups in Active Directory."""
    realm.log_in(ALICE, addresses=3500)
    with wiretap(hive_3.ports["auth only"]) as (upstream, behind):
        guard = keyed_guard(upstream, "--mode", mode)
        with (
            wiretap(guard.address) as (address, before),
            contextlib.closing(KerberosClient(address)) as client,
        ):
            client.log_in(AUTH).send_call(BINARY.encode(Message("create_database", {1: {1: f"by_{mode}"}})))
    assert len(client.opening) > 48_000
    assert streams(before) == streams(without_probes(behind))
    assert guard.wait_for_record(method="create_database")["user"] == ALICE


def test_encrypted_messages_of_any_size_pass_inside_tls_too(private, authority, keyed_guard, tmp_path):
    """Hive's own TLS goes without protection, so two guards have it between them."""
    certificate = authority.issue("guard").flags()
    inner = keyed_guard(private.address, *certificate, environment={"KRB5RCACHEDIR": str(tmp_path)})
    outer = keyed_guard(
        f"localhost:{inner.address.port}", "--upstream-tls", "--upstream-tls-ca", authority.certificate
    )
    assert_streams_a_large_call(private.to(outer.address))


def test_calls_stay_encrypted_and_no_secret_is_written(private, realm, keyed_guard, binary, tmp_path):
    capture = tmp_path / "calls.pcapng"
    with wiretap(private.address) as (upstream, behind):
        guard = keyed_guard(upstream, "--capture", capture)
        with wiretap(guard.address) as (address, before):
            assert commit_survives_a_stale_write_back(private.to(address))
    assert not any(b"metadata_location" in stream for stream in streams(before) + streams(behind))

    keys = realm.keys(SERVICE) + realm.keys(ALICE)
    handshake = streams(before)[0]
    secrets = [*keys, *(handshake[start : start + 24] for start in range(160, 600, 24))]
    secrets += [encode(secret) for secret in secrets for encode in (base64.b64encode, base64.b16encode)]
    secrets += [key.hex().encode() for key in keys] + [realm.PASSWORD.encode(), b"GSSAPI"]
    assert len(keys) >= 2
    assert_holds_none_of(guard, capture, *secrets)
    store = filter(os.path.isfile, guard.state_home.rglob("*"))
    assert any(ALICE.encode() in file.read_bytes() for file in store), "the search can read the store"
    assert replayed_finding(binary, capture)["user"] == ALICE


def test_the_keytab_opens_no_protected_connection_with_a_token(private, keyed_guard):
    guard = keyed_guard(private.address)
    route, _ = with_a_token(private.to(guard.address))
    with pytest.raises(JavaError, match=r"hms-guard.*auth-conf.*TLS.*allow-unguarded"), route.client():
        pass


def test_a_protected_connection_outlives_a_change_of_mode_and_its_ticket(private, keyed_guard, clock):
    guard = keyed_guard(private.address, config="mode = enforce", environment=clock.environment)
    with private.to(guard.address).client() as client:
        create_table(client)
        clock.shift(3 * 86400)
        for mode in ("shadow", "enforce"):
            reload(guard, f"mode = {mode}")
            client("commit", new_pointer())
            assert guard.wait_for_record(rule="commit", mode=mode)["user"] == ALICE


@pytest.fixture
def dial(alices_ticket, start_guard):
    """dial(guard): a client that has made its first token. It closes before the guards stop."""
    with contextlib.ExitStack() as clients:
        yield lambda guard, **options: clients.enter_context(
            contextlib.closing(KerberosClient(guard.address, **options))
        )


@pytest.mark.parametrize("mutual", [True, False])
def test_nothing_goes_upstream_before_the_client_has_proved_itself(kerberos, keyed_guard, dial, mutual):
    with wiretap(kerberos.address) as (upstream, behind):
        guard = keyed_guard(upstream)
        assert dial(guard, mutual=mutual).log_in(PRIVACY).echo("text") == "text"
        sent = streams(without_probes(behind))

        thief = dial(guard, mutual=mutual)
        assert thief.ask() == AUTH | INTEGRITY | PRIVACY
        thief.socket.sendall(sasl_message(2, thief.terms(PRIVACY)[:-12] + bytes(12)))
        with pytest.raises(HandshakeError, match="does not prove that the ticket is its own"):
            thief.receive()
        assert streams(without_probes(behind)) == sent


@pytest.mark.parametrize("flags", [[], ["--allow-unguarded"]])
def test_a_replayed_token_is_refused_also_after_a_restart(kerberos, keyed_guard, dial, flags):
    guard = keyed_guard(kerberos.address, *flags)
    dial(guard).log_in(PRIVACY).close()
    honest = dial(guard).log_in(PRIVACY)
    honest.close()
    for _ in range(2):
        with (
            contextlib.closing(dial(guard)) as thief,
            pytest.raises(HandshakeError, match=r"hms-guard.*replay"),
        ):
            thief.opening = honest.opening
            thief.ask()
        guard.stop()
        guard.start()


def test_a_client_cannot_get_ahead_of_the_relayed_handshake(hive_3, keyed_guard, dial):
    client = dial(keyed_guard(hive_3.ports["auth only"]))
    client.start()
    client.receive()
    client.socket.sendall(sasl_message(2, b"an early choice"))
    with pytest.raises(HandshakeError, match="something else than its next Kerberos message"):
        client.receive()


def test_a_client_cannot_choose_less_than_the_server_offers(kerberos, keyed_guard, dial):
    with pytest.raises(HandshakeError, match="a protection that the server does not offer"):
        dial(keyed_guard(kerberos.address)).log_in(0)


def test_a_choice_from_an_old_offer_stands_unless_it_is_gone_or_too_weak(hive_3, keyed_guard, dial):
    with contextlib.closing(Link(hive_3.ports["sasl"])) as link:
        guard = keyed_guard(link.address)
        dial(guard).log_in(PRIVACY)
        link.server = hive_3.ports["signed"]
        assert dial(guard).log_in(INTEGRITY).echo("text") == "text"
        assert dial(guard).ask() == AUTH | INTEGRITY

        for port, choice in (("sasl", INTEGRITY), ("auth only", PRIVACY)):
            dial(guard).log_in(choice)
            link.server = hive_3.ports[port]
            with pytest.raises(HandshakeError, match=r"hadoop\.rpc\.protection has changed"):
                dial(guard).log_in(choice)
        assert dial(guard).ask() == AUTH


def test_a_server_that_restarts_with_another_offer_costs_no_connection(hive_3, keyed_guard, dial):
    with contextlib.closing(Link(hive_3.ports["signed"])) as link:
        guard = keyed_guard(link.address)
        pooled = dial(guard).log_in(INTEGRITY)
        link.server = hive_3.ports["sasl"]
        link.drop()
        assert pooled.stream.read() == b""
        assert dial(guard).log_in(PRIVACY).echo("text") == "text"


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda client, call: client.wrap(call)[:-8] + bytes(8), "cannot be opened"),
        (lambda client, call: client.wrap(call, encrypted=False), "only signed, and auth-conf was agreed"),
        (lambda client, call: client.wrap(call) and client.wrap(call), "cannot be opened"),
        (lambda client, call: client.wrap(call[:9]) * 2, "cannot be opened"),
        (lambda client, call: len(call).to_bytes(4, "big") + call, "cannot be opened"),
        (lambda client, call: bytes(4), "cannot be opened"),
        (lambda client, call: b"\x7f\0\0\0", "max-held"),
    ],
    ids=["changed", "signed", "gap", "repeated", "plain", "empty", "huge"],
)
def test_a_bad_token_closes_its_connection(kerberos, keyed_guard, dial, spoil, words):
    guard = keyed_guard(kerberos.address)
    client = dial(guard).log_in(PRIVACY)
    client.socket.sendall(spoil(client, client.encode_echo("text")))
    assert client.stream.read() == b""
    guard.wait_for_log(words)


def test_an_encrypted_reply_may_be_larger_than_max_held(kerberos, keyed_guard, dial):
    """The server puts it into one token."""
    guard = keyed_guard(kerberos.address, "--max-message=256KiB", "--max-held=256KiB")
    client, text = dial(guard).log_in(PRIVACY), "0123456789" * 200_000
    call, reply = client.encode_echo(text), b""
    for start in range(0, len(call), 60_000):
        client.socket.sendall(client.wrap(call[start : start + 60_000]))
    while not reply.endswith(b"9\0") or len(reply) < len(text):
        reply += client.read_frame()
    assert text.encode() in reply
    assert client.echo("text") == "text"


def test_half_a_token_is_a_stall(kerberos, keyed_guard, dial, clock):
    guard = keyed_guard(kerberos.address, admin=True, environment=clock.environment)
    client = dial(guard).log_in(INTEGRITY)
    client.socket.sendall(client.wrap(client.encode_echo("text"))[:-1])
    minutes = iter(range(11, 10**6, 11))

    def has_stalled():
        clock.skip(60 * next(minutes))
        return guard.admin.status() and "stall-timeout" in guard.stderr()

    wait_until(has_stalled, "the guard to close the connection")


@pytest.fixture
def keytab(realm, tmp_path):
    """A copy that a test may spoil."""
    return shutil.copy(realm.keytab(SERVICE), tmp_path / "hive.keytab")


@pytest.mark.parametrize(("content", "words"), [(None, "No such file"), (b"text\n", "nonexistent or empty")])
def test_an_unusable_keytab_is_refused_at_the_start(binary, realm, tmp_path, content, words):
    keytab, config = tmp_path / "hive.keytab", tmp_path / "guard.conf"
    config.write_text(f"upstream = {free_address()}\nlisten = {free_address()}\nkerberos-keytab = {keytab}")
    if content:
        keytab.write_bytes(content)
    for command, code in ((["check-config"], 1), (["serve", "--config"], 2)):
        done = run_guard(binary, *command, config, env=guard_environment(realm.environment))
        assert done.returncode == code
        assert re.search(rf"hive\.keytab \(kerberos-keytab\): .*{words}", done.stderr)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("wrong", f"{SERVICE}@{REALM}.* not found in keytab"),
        ("old", "kvno 3 not found in keytab"),
        ("gone", r"\(kerberos-keytab\): No such file"),
        ("skew", "Clock skew too great"),
        ("expired", "Ticket expired"),
    ],
)
def test_a_fault_is_named_and_costs_auth_only_the_name(
    hive_3, realm, keyed_guard, keytab, dial, clock, fault, words
):
    guard, relay = (
        keyed_guard(hive_3.ports[port], keytab=keytab, environment=clock.environment)
        for port in ("sasl", "auth only")
    )
    clock.shift({"skew": 3600, "expired": 3 * 86400}.get(fault, 0))
    if fault == "gone":
        keytab.unlink()
    elif fault in ("wrong", "old"):
        shutil.copy(realm.keytab(ALICE if fault == "wrong" else "old"), keytab)

    with pytest.raises(HandshakeError, match=f"hms-guard: .*{words}"):
        dial(guard).ask()
    guard.wait_for_log(words)
    assert dial(relay).log_in(AUTH).echo("text") == "text"
    relay.wait_for_log(f"principal is not known: .*{words}")

    clock.shift(0)
    shutil.copy(realm.keytab(SERVICE), keytab)
    assert dial(guard).log_in(PRIVACY).echo("text") == "text"


def test_with_allow_unguarded_a_wrong_keytab_means_a_relay(kerberos, realm, keyed_guard, dial):
    guard = keyed_guard(kerberos.address, "--allow-unguarded", keytab=realm.keytab(ALICE))
    assert dial(guard).log_in(PRIVACY).echo("text") == "text"
    guard.wait_for_log("only relayed: .*not found in keytab")
    guard.wait_for_log("relayed unguarded")


def test_a_slow_replay_cache_holds_up_only_new_handshakes(kerberos, realm, keyed_guard, dial):
    guard = keyed_guard(kerberos.address)
    open_client, new_client = dial(guard).log_in(PRIVACY), dial(guard)
    (cache,) = realm.directory.glob("*.rcache2")
    with cache.open("r+b") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        new_client.start()
        assert [open_client.echo(text) for text in "abc"] == list("abc")
        assert not select.select([new_client.socket], [], [], 0)[0]
    assert new_client.log_in(PRIVACY).echo("text") == "text"


@pytest.mark.parametrize("mode", ["enforce", "shadow"])
def test_a_keytab_that_hangs_holds_up_no_relayed_handshake_and_no_reload(
    hive_3, keyed_guard, keytab, dial, mode
):
    guard = keyed_guard(hive_3.ports["auth only"], "--audit-wait=10ms", "--mode", mode, keytab=keytab)
    keytab.unlink()
    os.mkfifo(keytab)
    for _ in range(6):
        assert dial(guard).log_in(AUTH).echo("text") == "text"
    assert "reloaded" in reload(guard)


# The guard's own client


@pytest.fixture
def command(binary, realm, alices_ticket):
    """Runs a subcommand with Alice's ticket, and gives its exit code and all that it said on one line."""

    def run(*arguments, **environment):
        # Thrift C GLib's finalizers skip GObject's, and so leak a block for each object.
        leaks = {"ASAN_OPTIONS": "detect_leaks=0"} if arguments[0] == "doctor" else {}
        done = run_guard(binary, *arguments, env=guard_environment(realm.environment | leaks | environment))
        return done.returncode, " ".join((done.stdout + done.stderr).split())

    return run


@pytest.mark.parametrize(("port", "words"), [("auth only", "protection is auth."), ("sasl", "auth-conf")])
def test_doctor_logs_in(command, hive_3, port, words):
    code, report = command("doctor", f"--upstream=localhost:{hive_3.ports[port].port}", "--timeout=2min")
    assert code == 1
    assert words in report
    assert "hmsguard.AccessTimeListener" in report


def test_repair_logs_in_through_the_guard_and_usage_at_the_server(command, private, keyed_guard):
    guard, pointer = keyed_guard(private.address), new_pointer()
    with private.to(guard.address).client() as client:
        database = create_table(client)
        login = ("--through", guard.address, f"--kerberos-principal={SERVICE}@{REALM}", "--timeout=2min")
        code, words = command("repair", f"{database}.{TABLE}", "--to", pointer, *login)
        assert code == 0, words
        assert client("pointer", database, TABLE) == pointer
    assert guard.wait_for_record(sent_location=pointer)["user"] == ALICE

    guard.stop()
    with private.client() as client:
        unused = create_table(client)
    code, report = command(
        "usage", "--state-dir", guard.state_home / "hms-guard", "--upstream", private.address, *login[2:]
    )
    assert code == 0, report
    assert unused in report


def test_a_login_that_fails_names_the_cause(command, kerberos, realm, clock):
    def failure(*flags, **environment):
        upstream = f"--upstream=localhost:{kerberos.address.port}"
        code, report = command("doctor", upstream, "--timeout=2min", *flags, **environment)
        assert code == 2
        return report

    assert "Cannot contact any KDC" in failure(**realm.with_kdc_at(free_address()))
    assert "No Kerberos credentials available" in failure(KRB5CCNAME="MEMORY:empty")
    assert "hive/other@LAKE.TEST not found" in failure(f"--kerberos-principal=hive/other@{REALM}")
    assert "the server refuses it" in failure(f"--kerberos-principal=oozie@{REALM}")
    clock.shift(3 * 86400)
    sanitizer = {"ASAN_OPTIONS": "verify_asan_link_order=0:detect_leaks=0"}
    assert "Ticket expired" in failure(**clock.environment | sanitizer)


def test_a_silent_kdc_is_a_time_out(binary, kerberos, realm, alices_ticket):
    with socket.create_server(("127.0.0.1", 0)) as kdc:
        environment = guard_environment(realm.with_kdc_at(Address(*kdc.getsockname())))
        login = ("--through", f"localhost:{kerberos.address.port}", "--timeout=300ms")

        def names_the_kdc():
            """On a stalled machine, the metastore may time out first."""
            return (
                "the KDC does not answer"
                in run_guard(binary, "repair", "db.t", "--accept", *login, env=environment).stderr
            )

        wait_until(names_the_kdc, "repair to blame the KDC")
