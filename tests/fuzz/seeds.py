"""Writes each target's first inputs: python -m fuzz.seeds GUARD DIRECTORY.

The scripts' codes are those of the targets' enums, and tests/fuzz/support.h has their form.
"""

import base64
import gzip
import lzma
import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import store
from harness.client import ALTER_METHODS, OVERRIDE, Client, alter_call, expecting
from harness.guard import Guard, run_guard
from harness.packets import LINKS, Network, Segment, pcap_chunks, pcapng_section, split, translated
from harness.pki import PASSWORD, Authority, openssl
from harness.scripted import ScriptedServer
from harness.support import ROOT, Address
from harness.tables import POINTER, PREVIOUS, Table
from harness.wire import BINARY, EXCEPTION, I64, REPLY, Codec, Message, Set

Call = tuple[str, dict[int, Any]]
Piece = tuple[int, bytes]

COMPACT = Codec("compact")
CLIENT, SERVER = 0, 1

# Small, so that most mutations hit what counts.
PLAIN = Table({1: "t", 2: "db", 3: "o", 5: 1, 7: {1: [{1: "c", 2: "int"}], 2: "/t"}, 9: {"EXTERNAL": "TRUE"}})
M1 = PLAIN.committed("/m/1")
M2 = M1.committed("/m/2")
CREATE: Call = "create_table", {1: M1}
READ: Call = "get_table_req", {1: {1: "db", 2: "t"}}
COMMIT = alter_call(M2)
LOCK: Call = "lock", {1: {1: [{1: 3, 2: 2, 3: "db", 4: "t"}], 2: I64(4), 3: "u", 4: "h", 5: "a"}}
EVERY_TYPE = {30: [True], 31: 0.5, 32: Set([I64(1)]), 33: {"k": [{1: False}]}}
AFTER_A_COMMIT: list[Call] = [
    *(alter_call(M1.touched(9), method=method) for method in ALTER_METHODS),
    alter_call(M1.with_parameters({"k": "v"}).renamed("<script>"), name="t"),
    alter_call(M1.committed("/m/3"), expecting("/m/1")),
    alter_call(M2, expecting("/m/1")),
    alter_call(M1, OVERRIDE),
    alter_call(M1.with_parameters({"hms-guard.replaces": "/m/2"})),
    alter_call(M2.with_parameters({POINTER: None, PREVIOUS: None, "table_type": None})),
    alter_call(M2.touched(9).with_fields({12: "VIRTUAL_VIEW", **EVERY_TYPE})),
    ("update_table_params", {1: [{2: "db", 3: "t", 4: {POINTER: "/m/3"}, 5: POINTER, 6: "/m/2"}]}),
    ("drop_table", {1: "@hive#db", 2: "t", 3: True}),
    ("drop_database", {1: "db", 2: True, 3: True}),
    ("get_table", {1: "db", 2: "t"}),
    ("get_table_objects_by_name", {1: "db", 2: ["t"]}),
    ("get_partitions", {1: "db", 2: "t"}),
    ("set_aggr_stats_for", {1: {1: [{1: {2: "db", 3: "t"}}]}}),
    ("set_ugi", {1: "alice", 2: ["staff"]}),
    ("shutdown", {}),
]
PARTITION = {1: ["1", "a/b"], 2: "db", 3: "t", 4: "/d=1/h=a%2Fb", 6: {2: "/t/d=1/h=a%2Fb/"}}
ON_PARTITIONS: list[Call] = [
    ("add_partitions_pspec", {1: [{1: "db", 2: "t", 4: {1: [PARTITION]}, 5: {1: [PARTITION]}}]}),
    ("rename_partition", {1: "db", 2: "t", 3: ["x" * 800], 4: PARTITION}),
    ("drop_partitions_req", {1: {1: "db", 2: "t", 3: {1: ["d=1"] * 100, 2: [{1: "e"}]}}}),
    ("exchange_partition", {1: {"d": "1"}, 2: "db", 3: "t", 4: "db", 5: "u"}),
]


def script(options: int, *pieces: Piece) -> bytes:
    return bytes([options]) + b"".join(b"\xf0@@\xf0" + bytes([code]) + data for code, data in pieces)


def call(what: Call, codec: Codec = BINARY) -> bytes:
    return codec.encode(Message(*what))


def reply(method: str, result: dict[int, Any], codec: Codec = BINARY, kind: int = REPLY) -> bytes:
    return codec.encode(Message(method, result, kind))


def frame(data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + data


def sasl_handshakes() -> Iterator[list[Piece]]:
    start, ok, bad, complete = b"\1", b"\2", b"\3", b"\5"
    done, challenge = (SERVER, complete + frame(b"")), (SERVER, ok + frame(b"nonce=1"))
    login = CLIENT, start + frame(b"PLAIN") + ok + frame(b"\0alice\0secret")
    yield [login, done]
    yield [login, (SERVER, bad + frame(b"no"))]
    for layer in (1, 4):
        choice = b"\5\4\0\xff\0\x0c\0\0" + bytes(8) + bytes([layer, 1, 0, 0]) + b"alice" + bytes(12)
        opening = CLIENT, start + frame(b"GSSAPI") + ok + frame(b"\x60ticket")
        yield [opening, challenge, (CLIENT, complete + frame(choice)), done]
    response = b'username="%s",qop=auth' % base64.b64encode(b"\0\3bob\4yarn")
    opening = CLIENT, start + frame(b"DIGEST-MD5") + ok + frame(b"")
    yield [opening, challenge, (CLIENT, ok + frame(response)), done]


def http(head: bytes, body: bytes, *, chunked: bool = False) -> bytes:
    if not chunked:
        return head + b"Content-Length: %d\r\n\r\n" % len(body) + body
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (body[:6], body[6:], b""))
    return head + b"Transfer-Encoding: chunked\r\n\r\n" + chunks


def conversations(what: Call) -> Iterator[list[Piece]]:
    """The call and its reply on each transport."""
    asked, answer = call(what), reply(what[0], {})
    for codec in (BINARY, COMPACT, Codec("non-strict"), Codec(framed=True), Codec("compact", framed=True)):
        yield [(CLIENT, call(what, codec)), (SERVER, reply(what[0], {}, codec))]
    for handshake in sasl_handshakes():
        yield [*handshake, (CLIENT, frame(asked[:20]) + frame(asked[20:])), (SERVER, frame(answer))]
    post, ok = b"POST /metastore HTTP/1.1\r\nHost: h\r\n", b"HTTP/1.1 200 OK\r\n"
    bearer = b"Authorization: Bearer e30.%s.c2ln\r\n" % base64.b64encode(b'{"sub":"bob"}')
    for chunked, header in ((False, b"x-actor-username: alice\r\n"), (True, bearer)):
        request = http(post + header, asked, chunked=chunked)
        yield [(CLIENT, request), (SERVER, http(ok, answer, chunked=chunked))]
    yield [
        (CLIENT, http(post + b"Expect: 100-continue\r\nConnection: close\r\n", asked)),
        (SERVER, b"HTTP/1.1 100 Continue\r\n\r\n" + http(b"HTTP/1.1 401 No\r\n", b"who?")),
    ]


OPENINGS = [
    b"PROXY TCP4 127.0.0.7 127.0.0.1 40000 9083\r\n",
    b"PROXY TCP6 ::1 ::1 40000 9083\r\n",
    b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x11" + bytes(range(12)) + b"\xe0\0\2ab",
    b"\x16\3\1\0\5\1\0\0\1\0",
    b"GET / HTTP/1.1\r\n\r\n",
]


def wire() -> Iterator[bytes]:
    for pieces in conversations(READ):
        yield script(0, *pieces, *pieces[-2:])
    for what in [LOCK, *AFTER_A_COMMIT, *ON_PARTITIONS]:
        yield from (script(6, (CLIENT, call(what, codec))) for codec in (BINARY, COMPACT))
    yield from (script(3, (CLIENT, opening)) for opening in OPENINGS)
    yield script(4, (CLIENT, call(("get_tables", {1: call(READ)}))))


def rules() -> Iterator[bytes]:
    send, answer, serve, settle, bypass, cut, wait = range(0, 28, 4)
    unknown = {1: "no such method", 2: 1}
    for codec in (BINARY, COMPACT):
        create, read, commit = (call(what, codec) for what in (CREATE, READ, COMMIT))
        story = (settle, create), (settle + 1, read), (settle, commit)
        for what in [*AFTER_A_COMMIT, *ON_PARTITIONS]:
            yield script(0, *story, (settle + 1, call(what, codec)), (settle, read))
            yield script(0, (bypass, call(what, codec)))
        stale, next_commit = call(alter_call(M1), codec), call(alter_call(M1.committed("/m/3")), codec)
        for passive in (0, 1):
            yield script(passive, *story, (bypass, stale), (settle, read), (settle, next_commit))
        race = (send + 1, read), (send, commit), (serve, b""), (send + 2, read)
        yield script(0, (settle, create), *race, (wait, b"\5"), (cut + 1, b""), (serve + 2, b""))
        check = reply("get_table_objects_by_name_req", unknown, codec, EXCEPTION)
        flat = reply("get_table_objects_by_name", {0: [M1]}, codec)
        yield script(0, (send, commit), (answer, check), (answer, flat), (serve, b""))
        for old in AFTER_A_COMMIT[14:16]:
            gone = reply(old[0], unknown, codec, EXCEPTION)
            yield script(0, (settle, create), (send, call(old, codec)), (answer, gone), (serve, b""))
        locked = (send, call(LOCK, codec)), (answer, reply("lock", {0: {1: I64(7), 2: 1}}, codec))
        for method in ("check_lock", "heartbeat", "unlock", "commit_txn"):
            yield script(0, *locked, (settle + 1, call((method, {1: {1: I64(7)}}), codec)))


def session() -> Iterator[bytes]:
    send, server_sends, serve, settle, shut, close, server_closes, reload, retire = range(0, 18, 2)
    for options in (0, 128 | 2, 128 | 1):
        for pieces in conversations(READ):
            yield script(options, *((2 * side, data) for side, data in pieces))
    for pieces in conversations(COMMIT):
        yield script(0, *((2 * side, data) for side, data in pieces[:-2]), (settle, pieces[-2][1]))
    story = (settle, call(CREATE)), (settle + 1, call(READ))
    for what in [*AFTER_A_COMMIT[::3], *ON_PARTITIONS]:
        yield script(0, *story, (settle, call(COMMIT)), (settle + 1, call(what)))
    for fault in (shut, close, server_closes, reload, retire, server_sends):
        race = (send + 1, call(READ)), (send, call(COMMIT)), (serve, b"")
        yield script(0, *story, *race, (fault, b"\2"), (serve + 1, b""), (serve, b""))
    floods, server_floods, lag = range(18, 24, 2)
    for fault in (serve, shut, close, server_closes, retire):
        together = (lag, b""), (send, call(READ)), (send + 1, call(READ)), (lag, b""), (serve + 1, b"")
        yield script(0, *story, *together, (fault, b"\3"))
    filler = "x" * 70000
    long_call = call(("get_partitions", {1: "db", 2: "t", 9: filler})).split(filler.encode())
    long_reply = reply("get_partitions", {0: filler}).split(filler.encode())
    asking = (send, long_call[0]), (floods, b"filler"), (send, long_call[1])
    answering = (server_sends, long_reply[0]), (server_floods, b"filler"), (server_sends, long_reply[1])
    yield from (script(options, *story, *asking, *answering) for options in (0, 128))
    yield script(1, *story, (reload, b"\0"), (settle, call(COMMIT)))
    yield from (script(8, (send, opening), (settle, call(READ))) for opening in OPENINGS)


def incident(server: Address) -> list[Segment]:
    network = Network()
    writer, hook = network.connect(server=server), network.connect(server.host, server, COMPACT)
    hook.read(M1)
    writer.alter(M2)
    hook.alter(M1.touched(9))
    writer.alter(writer.read(M1).committed("/m/3"))
    writer.close()
    return network.segments


def captures() -> Iterator[bytes]:
    segments = incident(Address("10.0.0.1", 9083))
    yield b"".join(pcap_chunks(segments))
    yield gzip.compress(b"".join(pcap_chunks(segments)))
    yield b"".join(pcap_chunks(incident(Address("10.0.0.1", 1234))[5:], snap_length=200))
    yield lzma.compress(b"".join(pcap_chunks(segments)))
    yield subprocess.check_output(["zstd", "-c"], input=b"".join(pcap_chunks(segments)))
    copies = [copy for each in segments for copy in translated(each, Address("10.96.0.1", 80), "10.0.0.254")]
    yield b"".join(pcap_chunks(copies, "any-v2"))
    links = [LINKS["vxlan"], LINKS["any"]]
    frames = [(at % 2, each.time, links[at % 2][1](each.ip_packet())) for at, each in enumerate(copies)]
    yield from (pcapng_section([link[0] for link in links], frames, order) for order in "<>")
    pieces = list(split(segments[:8], 60))
    yield b"".join(pcap_chunks(pieces[:5] + pieces[8:4:-1] + pieces[7:]))
    for link in LINKS:
        network = Network()
        network.connect("fd00::7", Address("fd00::1", 9083)).read(M1)
        yield b"".join(pcap_chunks(network.segments, link, extensions=True))
    for conversation in conversations(COMMIT):
        network = Network()
        ends = network.connect()
        for side, data in conversation:
            (ends.server_sends if side else ends.client_sends)(data)
        yield b"".join(pcap_chunks(network.segments, "raw"))


def live_files(binary: Path, directory: Path) -> tuple[bytes, bytes]:
    """The audit log and capture of a guard that sees a regression, a restore, an override and a rename."""
    capture = directory / "live.pcapng"
    with ScriptedServer() as server, Guard(binary, directory, server.address, "--capture", capture) as guard:
        with Client(guard.address, user="<script>") as client:
            client.alter(client.create_table(M1).committed("/m/2"))
            client.read(server.put(M1))
            client.refused(M1.committed("/m/3"))
            client.alter(M1, OVERRIDE)
            client.drop_table(client.alter(M1.renamed("u"), name="t"))
    return guard.audit.read_bytes(), capture.read_bytes()


def audit_logs(live: bytes, replayed: bytes) -> Iterator[bytes]:
    yield from (live, replayed, gzip.compress(replayed), *live.splitlines(), *replayed.splitlines())
    yield replayed.decode().replace("\n", "\r\n").encode("utf-16")


def config() -> Iterator[bytes]:
    sample = (ROOT / "deploy/hms-guard.conf").read_text()
    for name, value in re.findall(r"^#?([a-z-]+) = ?(.*)$", sample, re.MULTILINE):
        yield f"\0{name} = {value}\n".encode()
        yield f"\2{name}={value}".encode()
    scoped = '[guard]\nupstream = thrift://a:1,[::1]:2 # two\naudit = "a #b"\n[scope x]\ntables = db.*\n'
    scoped += "sources = 10.0.0.0/8, fd00::/8\nmode = shadow\nrule-stale-pointer = block\n"
    scoped += "max-calls-per-second = 50\n"
    yield from (b"\0" + scoped.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16"))
    yield b"\1HMS_GUARD_MAX_MESSAGE=1MiB"
    yield from (b"\3" + value for value in (b"1.5 GB", b"250ms", b"thrift://a:1,b", b"::1", b"10.0.0.0/8"))


def keystores(directory: Path) -> Iterator[bytes]:
    """Each format and way of sealing, with few rounds. Most have no MAC, which would stop every mutation."""
    authority = Authority(directory)
    identity = authority.issue("guard")
    sealed = f"-passout pass:{PASSWORD}"
    pkcs8 = f"pkcs8 -topk8 -in guard.key {sealed}"
    pkcs12 = "pkcs12 -export -in guard.pem -inkey guard.key -certfile ca.pem -iter 2"
    commands = [
        "x509 -in guard.pem -outform DER",
        "x509 -in ca.pem -trustout -addtrust clientAuth",
        "ec -in guard.key -outform DER -param_enc explicit",
        f"ec -in guard.key -aes128 {sealed}",
        "genpkey -algorithm RSA -pkeyopt rsa_keygen_bits:1024 -outform DER",
        "genpkey -algorithm ED25519 -outform DER",
        f"{pkcs8} -iter 2",
        f"{pkcs8} -outform DER -nocrypt",
        f"{pkcs8} -outform DER -iter 2",
        f"{pkcs8} -outform DER -iter 2 -v1 PBE-SHA1-3DES",
        f"{pkcs8} -outform DER -scrypt -scrypt_N 2 -scrypt_r 1 -scrypt_p 1",
        f"{pkcs12} {sealed}",
        f"{pkcs12} {sealed} -nomac",
        f"{pkcs12} {sealed} -nomac -legacy",
        f"{pkcs12} {sealed} -nomac -certpbe NONE",
        f"{pkcs12} {sealed} -nomac -certpbe NONE -keypbe NONE",
    ]
    files = [openssl(directory, *command.split()) for command in commands]
    files += [identity.certificate.read_bytes() + identity.key.read_bytes(), b"\xfe\xed\xfe\xed"]
    yield from (script(1, (0, PASSWORD.encode()), (0, file)) for file in files)
    yield script(0, (0, f" {PASSWORD} \r\n".encode()), (0, identity.pkcs12.read_bytes()))
    yield script(3, (0, b""), (0, openssl(directory, *pkcs12.split(), "-passout", "pass:")))


def kerberos() -> Iterator[bytes]:
    """Here a token is a byte that says whether it is encrypted, and the content."""

    def sized(content: bytes) -> bytes:
        return struct.pack(">I", len(content)) + content

    def element(tag: int, *parts: bytes) -> bytes:
        size = sum(map(len, parts))
        return (
            struct.pack("BB", tag, size) if size < 128 else struct.pack(">BBH", tag, 0x82, size)
        ) + b"".join(parts)

    mechanism = element(0x06, bytes.fromhex("2a864886f712010202"))
    fields = (element(0xA0 + number, bytes(size)) for number, size in enumerate([3, 3, 7, 140, 20]))
    tokens = [
        element(0x60, mechanism, b"\1\0", element(0x6E, element(0x30, *fields))),
        element(0x60, mechanism, b"\2\1", bytes(30), b"\4\1\0\0\1"),
        b"\5\4\1\xff\0\x0c\0\0" + bytes(8) + b"\7\1\0\0" + bytes(12),
    ]
    yield from (b"\0\0" + form for token in tokens for form in (token, b"\2" + sized(token)))
    frames = sized(b"\1" + BINARY.encode(Message(*READ))) + sized(b"\1") + sized(b"\1text")
    for offer in (1, 2, 4, 7):
        terms = b"\2" + sized(bytes([0, offer, 1, 0, 0]))
        yield bytes([offer, 0]) + b"\2" + sized(b"greeting") + terms + b"\5" + sized(b"") + frames
        yield bytes([offer, 9 * offer]) + frames + sized(b"\0signed")
    yield b"\0\0\4" + sized(b"GSS initiate failed\x1b")
    yield b"\0\0\x7f\0\0\0"


def cluster() -> Iterator[bytes]:
    addresses = (
        b"hms1.example.com:9083",
        b"10.0.0.1:1",
        b"[fd00::1]:65535",
        b"[fe80::1%eth0]:9083",
        b"self:9084",
    )
    others = (b"", b":9083", b"a:0", b"a:65536", b"u@a:1/b", b"a\nforged line:1", b"\x1bc:1", b"\xff:1")
    for text in (*addresses, *others):
        yield script(
            0, (0, text), (0, text + b"_1f_0000000002"), (0, b"guard_1:9084_2e_0000000001"), (0, b"a_b")
        )
    yield script(0, (1, b"\1secret"), (2, b"\1secreT"), (255, b"\1"))


def changes(directory: Path) -> list[bytes]:
    """The rows of the newest store among the fixtures, without their seals. The codes are operations."""
    newest = max(store.FIXTURES.glob(f"*/{store.FILE}.gz"), key=lambda path: int(path.parent.name))
    (directory / store.FILE).write_bytes(gzip.decompress(newest.read_bytes()))
    rows = store.query(
        directory,
        "SELECT id, 0, substr(data, 1, size) FROM histories UNION ALL SELECT id, 2, data FROM pairs "
        "UNION ALL SELECT id, 4, data FROM writes "
        "UNION ALL SELECT id, 1, damage FROM tables WHERE damage NOT NULL",
    )
    tables = [[(code, data[1:-8]) for own, code, data in rows if own == table] for table in range(1, 5)]
    return [script(0, *pieces, *end) for pieces in tables for end in ([], [(6, b"")], [(7, b""), (8, b"v")])]


def main(binary: Path, destination: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        live_log, live_capture = live_files(binary, Path(name))
        (pcap := Path(name) / "incident.pcap").write_bytes(next(captures()))
        replayed = run_guard(binary, "replay", pcap, "--format", "json").stdout.encode()
        stores = list(keystores(Path(name)))
        rows = changes(Path(name))
    fixture = (ROOT / "tests/fixtures/captures/incident.pcap.gz").read_bytes()
    files = [*captures(), live_capture, fixture]
    targets = {
        "wire": wire(),
        "rules": rules(),
        "session": session(),
        "capture": (bytes([options % 8]) + data for options, data in enumerate([files[0]] * 3 + files)),
        "audit": audit_logs(live_log, replayed),
        "config": config(),
        "keystore": iter(stores),
        "kerberos": kerberos(),
        "cluster": cluster(),
        "change": iter(rows),
    }
    for target, seeds in targets.items():
        (destination / target).mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds):
            (destination / target / f"seed-{number}").write_bytes(seed)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
