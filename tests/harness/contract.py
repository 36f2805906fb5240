"""What programs may rely on, as a build shows it. tests/fixtures/releases/ keeps that for each release."""

import json
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.client import Client
from harness.cluster import without_zookeeper
from harness.guard import Guard, run_guard
from harness.pki import Authority
from harness.scripted import ScriptedServer
from harness.tables import iceberg_table
from harness.wire import I64

ROUTES = ("/", "/healthz", "/readyz", "/metrics", "/status.json")
#: Their values are no fixed words.
_OPEN_LABELS = ("upstream", "leader", "version")
#: Members that are sentences for a person.
_PROSE = ("reason", "warnings")


def _command_line(binary: Path) -> Iterator[str]:
    for command in re.findall(r"^  ([a-z][a-z-]+)  ", run_guard(binary, "--help").stdout, re.MULTILINE):
        options = run_guard(binary, command, "--help-all").stdout
        for flag, rest in re.findall(r"^  (--[a-z-]+)(.*)", options, re.MULTILINE):
            if not flag.startswith("--help"):
                yield f"flag {command} {flag}"
            for choices in re.findall(r"[a-z-]+\|[a-z|-]+", rest):
                yield from (f"flag {command} {flag} {choice}" for choice in choices.split("|"))


def _metrics(text: str) -> Iterator[str]:
    for name, kind in re.findall(r"^# TYPE (\w+) (\w+)", text, re.MULTILINE):
        yield f"metric {name} {kind}"
    for name, labels in re.findall(r"^(\w+)\{(.*)\}", text, re.MULTILINE):
        for label, value in re.findall(r'(\w+)="(.*?)"', labels):
            yield f"label {name} {label}" + ("" if label in _OPEN_LABELS else f" {value}")
            if label == "rule":
                yield f"rule {value}"


def _members(path: str, value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _members(path, item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path} {key}"
            yield from _members(f"{path} {key}", item)


def _while_serving(binary: Path, directory: Path) -> Iterator[str]:
    """Plays a fork, a lock and a slow call, so that each list has a row."""
    with ScriptedServer() as server:
        with Guard(
            binary, directory / "shadow", server.address, "--mode=shadow", admin=True, patient=True
        ) as guard:
            with Client(guard.address, user="flink") as writer, Client(guard.address, user="hook") as hook:
                server.on("lock", {0: {1: I64(1), 2: 1}})
                writer.call("lock", {1: {1: [{1: 3, 2: 2, 3: "db", 4: "events"}], 3: "flink", 4: "worker"}})
                copy = hook.read(writer.create_table(iceberg_table("db")))
                writer.commit(copy)
                hook.alter(copy.touched())
                writer.commit(copy)
                guard.wait_for_record(rule="forked")
                with server.hold("get_table") as hold:
                    hook.send("get_table", {1: "db", 2: "events"})
                    hold.wait()
                    yield from _members("status", guard.admin.status())
                hook.result()
            yield from (f"route {route}" for route in ROUTES if guard.admin.request(route)[0] == 200)
            yield from _metrics(guard.admin.request("/metrics")[1])
        yield from _members("audit", guard.records())
        flags = without_zookeeper(directory)
        with Guard(binary, directory / "member", server.address, *flags, admin=True, patient=True) as member:
            yield from _members("status", member.admin.status())
            yield from _metrics(member.admin.request("/metrics")[1])


def names(binary: Path, directory: Path) -> set[str]:
    """Its flags and their choices, routes, metrics, labels, rules, and the members of status and records."""
    return {*_command_line(binary), *_while_serving(binary, directory)}


def printed_settings(binary: Path, config: Path, directory: Path) -> dict[str, dict[str, str]]:
    """By section, what check-config makes of a copy of the file, beside the other files that it names."""
    Authority(directory).issue("guard")
    (directory / "cluster.password").write_text("password")
    # One entry: hive@LAKE, with an AES key of zeros.
    entry = struct.pack(">HH4sH4sIIBHH32x", 1, 4, b"LAKE", 4, b"hive", 1, 0, 1, 18, 32)
    (directory / "hive.keytab").write_bytes(b"\5\2" + struct.pack(">I", len(entry)) + entry)
    (copy := directory / config.name).write_bytes(config.read_bytes())
    done = run_guard(binary, "check-config", "--print", copy)
    assert (done.returncode, done.stderr) == (0, "")
    sections = re.findall(r"^\[(.*)\]\n((?:(?!\[).*\n)*)", done.stdout.replace(f"{directory}/", ""), re.M)
    return {name: dict(re.findall(r"^([a-z-]+) = ?(.*)", body, re.MULTILINE)) for name, body in sections}


def _without_prose(members: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in members.items() if key not in _PROSE}


def reading(binary: Path, *arguments: object) -> dict[str, Any]:
    """The exit status and the JSON output of a command, without its prose."""
    done = run_guard(binary, *arguments, "--format", "json")
    decoder, objects, rest = json.JSONDecoder(object_hook=_without_prose), [], done.stdout
    while rest := rest.lstrip():
        value, end = decoder.raw_decode(rest)
        objects.append(value)
        rest = rest[end:]
    return {"status": done.returncode, "output": objects}


def losses(old: Any, new: Any, path: str = "") -> Iterator[str]:
    """Where `new` lacks or contradicts what `old` has. It may have more members, and more items in lists."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            yield from losses(value, new[key], f"{path}/{key}") if key in new else [f"{path}/{key} is gone"]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, item in enumerate(old):
            yield from losses(item, new[index], f"{path}/{index}")
    elif isinstance(old, list) and isinstance(new, list):
        rest = iter(new)
        for index, item in enumerate(old):
            if all(any(losses(item, candidate)) for candidate in rest):
                yield f"{path}/{index} is gone or has changed: {item}"
                return
    elif old != new:
        yield f"{path} was {old!r}, and is {new!r}"
