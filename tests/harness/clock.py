"""Clocks that a test can step, for one process."""

import struct
import subprocess
from pathlib import Path


class Clock:
    """Start the process with `environment`."""

    def __init__(self, directory: Path) -> None:
        library, source = directory / "clock.so", Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", "-o", library, source], check=True)
        self._file = directory / "clock"
        self._file.write_bytes(bytes(16))
        self.environment = {"LD_PRELOAD": str(library), "SHIFTED_CLOCK": str(self._file)}

    def shift(self, seconds: int) -> None:
        """Sets how far the wall clock is ahead of the real one, as stepping the system's clock would."""
        self._write(0, seconds)

    def skip(self, seconds: int) -> None:
        """Sets how far the monotonic clock is ahead, as if that time had passed. It must only grow."""
        self._write(8, seconds)

    def _write(self, offset: int, seconds: int) -> None:
        with self._file.open("r+b") as file:
            file.seek(offset)
            file.write(struct.pack("q", seconds))
