"""A throw-away Debian with systemd as its first process, and no network but a Host's loopback."""

import hashlib
import os
import platform
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from harness.namespaces import Host
from harness.support import PATIENCE, cached, wait_until


def why_no_containers() -> str | None:
    """None if this process may start one."""
    if os.geteuid() != 0:
        return "only root can start one"
    if platform.freedesktop_os_release()["ID"] != "debian":
        return "its root is made from Debian's packages, and this machine is no Debian"
    if not any(os.access(f"/sys/fs/cgroup/{place}/cgroup.procs", os.W_OK) for place in (".", "systemd")):
        return "systemd needs control groups that it can write"
    command = ["unshare", "--mount", "--net", "--pid", "--fork", "--mount-proc", "true"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.stderr.strip() if done.returncode else None


def minimal_root(packages: Iterable[str]) -> Path:
    """This machine's release of Debian, with only apt, systemd and these. It is downloaded on first use."""
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    include = ",".join(sorted({"systemd", *packages}))

    def download(root: Path) -> None:
        subprocess.run(["mmdebstrap", "--variant=apt", f"--include={include}", release, root], check=True)

    return cached(f"{release}-{hashlib.sha256(include.encode()).hexdigest()[:16]}", download)


class Container:
    """Boots a copy of `template`, which is `root` from outside. Use it in a `with` block."""

    def __init__(self, template: Path, directory: Path, host: Host) -> None:
        self.root = directory / "root"
        self._console = directory / "console.log"
        self._first: str | None = None
        subprocess.run(["cp", "--archive", template, self.root], check=True)
        (self.root / "etc/hosts").write_text("127.0.0.1 localhost\n")
        command = ["setpriv", "--pdeathsig=TERM", "systemd-nspawn", "--boot", f"--directory={self.root}"]
        command += [f"--network-namespace-path=/proc/{host.pid}/ns/net", f"--machine=hms-guard-{os.getpid()}"]
        command += ["--register=no", "--link-journal=no", "--resolv-conf=off", "--console=read-only"]
        if not Path("/run/systemd/system").exists():
            command.append("--keep-unit")
        with self._console.open("wb") as console:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=console, stderr=console
            )

    def __enter__(self) -> "Container":
        try:
            self._first = wait_until(self._find_systemd, f"systemd to start; see {self._console}")
            # "degraded", which is a failure, says only that some unit of Debian's has no use here.
            self.run("systemctl is-system-running --wait", check=False)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._process.terminate()
        self._process.wait(2 * PATIENCE)
        shutil.rmtree(self.root)

    def _find_systemd(self) -> str | None:
        assert self._process.poll() is None, f"the container did not start:\n{self._console.read_text()}"
        pid = str(self._process.pid)
        found = subprocess.run(["pgrep", "-P", pid, "-x", "systemd"], capture_output=True, text=True)
        child = found.stdout.strip()
        return child if child and os.path.exists(f"/proc/{child}/root/run/systemd/private") else None

    def run(self, script: str, *, check: bool = True) -> subprocess.CompletedProcess[str]:
        """Runs shell commands inside, as root."""
        assert self._first, "the container was not started"
        done = subprocess.run(
            ["nsenter", f"--target={self._first}", "--all", "/bin/sh", "-ec", script],
            env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "DEBIAN_FRONTEND": "noninteractive"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE,
            check=False,
        )
        assert not (check and done.returncode), done
        return done
