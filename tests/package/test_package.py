"""The two ways to install, and an upgrade, each run from outside the checkout by a user other than root."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import contract
from harness.admin import Admin
from harness.client import Client
from harness.guard import Guard, run_guard
from harness.iceberg import play_incident, race
from harness.replay import replay, without
from harness.support import ROOT
from harness.tables import iceberg_table

NOBODY = 65534
AS_USER = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "--pdeathsig=KILL"]


@pytest.fixture
def home():
    """A folder that the other user owns, which pytest's are not."""
    with tempfile.TemporaryDirectory(prefix="hms-guard-install-") as folder:
        if os.geteuid() == 0:
            shutil.chown(folder, NOBODY, NOBODY)
        yield Path(folder)


def as_user(home):
    return [
        *(AS_USER if os.geteuid() == 0 else []),
        "env",
        "-C",
        str(home),
        f"HOME={home}",
        f"PATH={os.defpath}",
    ]


def assert_it_guards(binary, config, home, metastore, database):
    admin = Admin()
    flags = ("--config", config, *admin.flags)
    with Guard(binary, home, metastore.address, *flags, wrapper=as_user(home)) as guard:
        ends = {"writer_uses": guard.address, "readers_use": guard.address}
        tally = race(metastore, database, "events", stale_writer="listener", appends=15, **ends)

        assert (len(tally.found), tally.lost, tally.failures) == (15, [], [])
        assert len(guard.records(rule="commit")) == 15
        assert guard.audit.stat().st_uid != 0
        assert "<title>hms-guard</title>" in admin.request("/")[1]


@pytest.fixture
def dpkg(home):
    """Runs dpkg on the scratch root, `home`/root."""
    (home / "root/var/lib/dpkg").mkdir(parents=True)

    def run(*arguments):
        # The scratch root has no libraries. That this machine's would do, apt says in the test.
        force = "--force-depends,not-root,script-chrootless,bad-path"
        command = ["dpkg", f"--root={home}/root", f"--log={home}/dpkg.log", force, *arguments]
        subprocess.run(command, stdin=subprocess.DEVNULL, check=True)

    return run


def test_the_deb_installs_guards_and_purges(package, dpkg, home, metastore, database):
    root = home / "root"
    config = root / "etc/hms-guard/hms-guard.conf"

    subprocess.run(["apt-get", "--simulate", "install", package], check=True)
    dpkg("--install" if os.geteuid() == 0 else "--unpack", package)
    if os.geteuid() != 0:
        # Only root can create the service's user.
        config = config.with_suffix(".conf.dpkg-new")
    assert_it_guards(root / "usr/bin/hms-guard", config, home, metastore, database)
    unit = (root / "usr/lib/systemd/system/hms-guard.service").read_text()
    assert "ExecStart=/usr/bin/hms-guard serve --config /etc/hms-guard/hms-guard.conf\n" in unit

    if os.geteuid() == 0:
        assert "hms-guard:" in (root / "etc/passwd").read_text()
        config.write_text("# edited\n")
        dpkg("--install", package)
        assert config.read_text() == "# edited\n"
    dpkg("--purge", "hms-guard")
    assert not config.exists() and not (root / "usr/bin/hms-guard").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can create the service's user")
@pytest.mark.timeout(1200)
def test_an_upgrade_keeps_the_configuration_and_reads_the_old_files(
    old_package, package, dpkg, home, metastore, database
):
    binary, config = home / "root/usr/bin/hms-guard", home / "root/etc/hms-guard/hms-guard.conf"
    capture = home / "guard.pcapng"
    guard = Guard(binary, home, metastore.address, "--config", config, wrapper=as_user(home))

    dpkg("--install", old_package)
    edited = config.read_text().replace("\n[guard]\n", f"\n[guard]\nmode = shadow\ncapture = {capture}\n")
    edited += f"\n[scope first]\ntables = {database}.kept\nmode = enforce\n"
    config.write_text(edited)
    with guard:
        play_incident(metastore, guard.address, database, "lost")
    assert run_guard(binary, "--version").stdout == "hms-guard 0.1.0\n"
    replayed, (alert,) = replay(binary, capture).findings, guard.records(rule="forked")

    # As for an operator who takes dpkg's default answer.
    dpkg("--force-confdef", "--install", package)
    assert run_guard(binary, "--version").stdout == f"hms-guard {package.name.split('_')[1]}\n"
    assert config.read_text() == edited
    with guard, Client(guard.address) as client:
        for name, is_enforced in (("kept", True), ("shadowed", False)):
            copy = client.read(client.create_table(iceberg_table(database, name)))
            newer = client.commit(copy)
            client.alter(copy.touched())
            assert client.stored(copy).pointer == (newer if is_enforced else copy).pointer

    history = run_guard(binary, "history", "--all", "--audit", guard.audit, "--format=json")
    damaged = {row["table"]: row for row in map(json.loads, history.stdout.splitlines())}
    assert {name: row["state"] for name, row in damaged.items()} == {
        "lost": "forked",
        "shadowed": "regressed",
    }
    assert damaged["lost"]["lost_locations"] == alert["lost_locations"] and not damaged["lost"]["warnings"]
    assert [record["rule"] for record in replayed] == ["regressed", "forked"]
    assert list(contract.losses(without(replayed, "reason"), replay(binary, f"{capture}.1").findings)) == []


@pytest.mark.timeout(1200)
def test_a_clone_builds_installs_and_guards(home, metastore, database):
    def run(*command):
        subprocess.run([*as_user(home), *command], check=True)

    source, prefix = home / "source", home / "prefix"
    subprocess.run(["git", "clone", "--quiet", ROOT.as_uri(), source], check=True)
    run("meson", "setup", "build", source, f"--prefix={prefix}")
    run("meson", "compile", "-C", "build", "hms-guard")
    run("meson", "install", "-C", "build", "--no-rebuild")
    config = prefix / "etc/hms-guard/hms-guard.conf"
    config.write_text("slow-call = 1min\n")
    run("meson", "install", "-C", "build", "--no-rebuild")
    shutil.rmtree(source)
    shutil.rmtree(home / "build")

    assert config.read_text() == "slow-call = 1min\n"
    assert (prefix / "share/man/man1/hms-guard.1").exists()
    assert (prefix / "share/bash-completion/completions/hms-guard").exists()
    assert_it_guards(prefix / "bin/hms-guard", config, home, metastore, database)
