"""The package under a real systemd, in a container that shares only a private network with a metastore."""

import contextlib
import json
import re
import shutil
import subprocess

import pytest

from harness.admin import Admin
from harness.client import Client
from harness.container import Container, minimal_root, why_no_containers
from harness.metastore import Metastore
from harness.namespaces import Host
from harness.support import Address, wait_until
from harness.tables import iceberg_table

pytestmark = pytest.mark.timeout(1200)

METASTORE, GUARD, ADMIN = (Address("127.0.0.1", port) for port in (9083, 9084, 9085))
CONFIG = "etc/hms-guard/hms-guard.conf"
AUDIT = "var/log/hms-guard/audit.jsonl"


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """A network with a metastore where the shipped configuration expects one."""
    if reason := why_no_containers():
        pytest.skip(f"no container can run here: {reason}")
    with Host() as host, contextlib.ExitStack() as stack:
        host.run("ip link set lo up")
        server = Metastore(tmp_path_factory.mktemp("metastore"), address=METASTORE)
        host.call(lambda: stack.enter_context(server))
        with host.call(lambda: Client(METASTORE)) as client:
            client.create_database("sales")
        yield host


def dependencies(package):
    field = subprocess.check_output(["dpkg-deb", "--field", package, "Depends"], text=True)
    return [each.split()[0] for each in field.split(",") if "systemd" not in each.split()]


class Site:
    """A machine that has only what the package says it depends on, and logrotate."""

    def __init__(self, container, host, clients):
        self.run, self.root = container.run, container.root
        self._host = host
        self._clients = clients

    def install(self, package):
        shutil.copy(package, self.root / "srv")
        self.run(f"apt-get install -y -o Dpkg::Options::=--force-confold /srv/{package.name}")

    def configure(self, line):
        config = self.root / CONFIG
        config.write_text(config.read_text().replace("\n[guard]\n", f"\n[guard]\n{line}\n"))

    def enable(self):
        self.configure(f"admin = {ADMIN}\naudit-wait = 1min")
        self.run("systemctl enable --now hms-guard.socket hms-guard.service")

    def show(self, name):
        return self.run(f"systemctl show --value -p {name} hms-guard.service").stdout.strip()

    def connect(self, address=GUARD, **options):
        return self._clients.enter_context(self._host.call(lambda: Client(address, **options)))

    def metrics(self):
        return self._host.call(Admin(ADMIN).metrics)

    def verdicts(self):
        records = map(json.loads, (self.root / AUDIT).read_text().splitlines())
        return [(record["verdict"], record["rule"]) for record in records]


@pytest.fixture
def boot(host, tmp_path):
    """boot(PACKAGE...) gives a Site that could install them without a network."""
    with contextlib.ExitStack() as stack:

        def start(*packages):
            template = minimal_root(
                ["logrotate", *(name for each in packages for name in dependencies(each))]
            )
            container = stack.enter_context(Container(template, tmp_path, host))
            # pytest shows this only for a test that failed.
            stack.callback(lambda: print(container.run("journalctl -u hms-guard").stdout))
            return Site(container, host, stack.enter_context(contextlib.ExitStack()))

        yield start


@pytest.fixture
def site(boot, package):
    site = boot(package)
    site.install(package)
    assert site.show("ActiveState") == "inactive"
    site.enable()
    return site


def copy_and_commit(site, name):
    """A copy of a new table, and the commit that makes it stale."""
    writer = site.connect()
    copy = writer.read(writer.create_table(iceberg_table("sales", name)))
    return copy, writer.commit(copy)


def test_the_unit_starts_confined_reloads_and_rotates_its_log(site):
    pid, first_sign_of_life = site.show("MainPID"), site.show("WatchdogTimestampMonotonic")
    assert (site.show("Type"), site.show("SubState")) == ("notify", "running")
    # Where it cannot make a sandbox in a container, systemd goes on without one.
    process = site.run(f"cat /proc/{pid}/status /proc/{pid}/mounts").stdout
    for sign in (r"Uid:\t[1-9]", r"CapBnd:\t0+$", r"NoNewPrivs:\t1", r"Seccomp:\t2", r"\S+ / \S+ ro,"):
        assert re.search(f"^{sign}", process, re.MULTILINE), process
    client = site.connect()
    table = client.create_table(iceberg_table("sales", "reloaded"))

    site.configure("rule-commit = blocked")
    assert site.run("systemctl reload hms-guard", check=False).returncode
    table = client.commit(table)
    site.run(f"sed -i 's/= blocked$/= block/' /{CONFIG} && systemctl reload hms-guard")
    wait_until(lambda: site.metrics()['reloads_total{result="applied"}'] == 1, "the reload")
    assert "(rule commit)" in client.refused(table.committed())

    site.run("logrotate --force /etc/logrotate.d/hms-guard")
    wait_until((site.root / AUDIT).exists, "a new audit log")
    client.refused(table.committed())
    assert site.verdicts() == [("block", "commit")]

    wait_until(lambda: site.show("WatchdogTimestampMonotonic") != first_sign_of_life, "the watchdog's signal")
    assert (site.show("MainPID"), site.show("NRestarts")) == (pid, "0")


def test_the_store_outlasts_a_restart_and_a_crash_and_the_socket_keeps_clients(site):
    direct = site.connect(METASTORE)
    # The hook's write must be judged after the crash's fence-linger, not be skipped during it.
    site.configure("fence-wait = 1min")

    copy, newer = copy_and_commit(site, "stopped")
    site.run("systemctl stop hms-guard.service")
    direct.alter(copy.touched())
    assert (site.show("ActiveState"), direct.stored(copy).pointer) == ("inactive", copy.pointer)
    # The socket unit accepts this client, and starts the guard for it.
    assert site.connect().read(copy).pointer == direct.stored(copy).pointer == newer.pointer
    assert ("alert", "restored") in site.verdicts()

    copy, newer = copy_and_commit(site, "killed")
    site.run("systemctl kill --signal=KILL hms-guard.service")
    wait_until(lambda: site.show("NRestarts") == "1", "systemd to restart the guard")
    site.connect(user="hook").alter(copy.touched())
    assert direct.stored(copy).pointer == newer.pointer
    assert site.verdicts()[-1] == ("rewrite", "stale-pointer")
    assert site.metrics()["store_errors_total"] == 0

    copy, _ = copy_and_commit(site, "control")
    site.run("systemctl stop hms-guard.service && rm -r /var/lib/hms-guard/any-9084")
    direct.alter(copy.touched())
    assert site.connect().read(copy).pointer == copy.pointer


def test_an_upgrade_restarts_the_service_and_a_purge_stops_it(boot, old_package, package):
    site = boot(old_package, package)
    site.install(old_package)
    site.enable()
    _, table = copy_and_commit(site, "upgraded")
    assert 'build_info{version="0.1.0"}' in site.metrics()

    site.install(package)
    assert f'build_info{{version="{package.name.split("_")[1]}"}}' in site.metrics()
    hook = site.connect(user="hook")
    copy = hook.read(table)
    newer = site.connect().commit(copy)
    hook.alter(copy.touched())
    assert hook.stored(copy).pointer == newer.pointer
    assert site.verdicts()[1:] == [("pass", "commit"), ("pass", "commit"), ("rewrite", "stale-pointer")]

    site.run("apt-get purge -y hms-guard")
    with pytest.raises(ConnectionRefusedError):
        site.connect()
    assert (site.root / AUDIT).exists() and not (site.root / CONFIG).exists()
