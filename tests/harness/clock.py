"""Clocks that a test can step, for one process."""

import contextlib
import hashlib
import struct
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from harness.support import cached


def _library() -> Path:
    source = Path(__file__).with_suffix(".c")

    def build(directory: Path) -> None:
        command = ["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", "-o", "clock.so", str(source)]
        subprocess.run(command, cwd=directory, check=True)

    return cached(f"clock/{hashlib.sha256(source.read_bytes()).hexdigest()[:16]}", build) / "clock.so"


class Clock:
    """Start the process with `environment`."""

    def __init__(self, directory: Path) -> None:
        self._file = directory / "clock"
        self._file.write_bytes(bytes(32))
        self._suspended = 0
        self.environment = {
            "LD_PRELOAD": str(_library()),
            "SHIFTED_CLOCK": str(self._file),
            "ASAN_OPTIONS": "verify_asan_link_order=0",
        }

    def shift(self, seconds: int) -> None:
        """Sets how far the wall clock is ahead of the real one, as stepping the system's clock would."""
        self._write(0, seconds)

    def skip(self, seconds: int) -> None:
        """Sets how far the monotonic clock is ahead, as if that time had passed. It must only grow.

        A guard that sleeps notices at its next event, such as a request to its admin port.
        """
        self._write(8, seconds)

    def suspend(self, seconds: int) -> None:
        """As if the host were suspended for so long, again. Only a cluster's leases count that time."""
        self._suspended += seconds
        self._write(16, self._suspended)

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        """Meanwhile only `skip` moves the monotonic clock."""
        self._write(24, time.monotonic_ns())
        try:
            yield
        finally:
            self._write(24, 0)

    def _write(self, offset: int, value: int) -> None:
        with self._file.open("r+b") as file:
            file.seek(offset)
            file.write(struct.pack("q", value))
