"""Debian's ZooKeeper on loopback, and links to it that can be cut."""

import contextlib
import socket
import struct
import subprocess
import threading
from pathlib import Path

from harness.metastore import java_home
from harness.support import PATIENCE, Acceptor, Address, free_address, in_background, wait_until

_JARS = ("zookeeper", "slf4j-nop", "metrics-core", "snappy-java")


class ZooKeeper:
    """One server. It grants sessions of 2 ticks or more. After stop(), start() keeps its data."""

    def __init__(self, directory: Path, tick_ms: int = 2000) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.address = free_address()
        self._config = directory / "zoo.cfg"
        self._log = directory / "zookeeper.log"
        self._config.write_text(
            f"tickTime={tick_ms}\ndataDir={directory}\nforceSync=no\nadmin.enableServer=false\n"
            "maxSessionTimeout=3600000\n"
            f"clientPortAddress={self.address.host}\nclientPort={self.address.port}\n"
        )

    def __enter__(self) -> "ZooKeeper":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        java = [f"{java_home()}/bin/java", "-Xmx128m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
        class_path = ":".join(f"/usr/share/java/{name}.jar" for name in _JARS)
        server = ["-cp", class_path, "org.apache.zookeeper.server.ZooKeeperServerMain", str(self._config)]
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *java, *server], stdout=log, stderr=log
            )
        wait_until(self._is_serving, "ZooKeeper to start")

    def _is_serving(self) -> bool:
        assert self._process.poll() is None, f"ZooKeeper did not start:\n{self._log.read_text()}"
        with contextlib.suppress(OSError), socket.create_connection(self.address, 1) as connection:
            connection.sendall(b"srvr")
            return b"Mode: standalone" in connection.makefile("rb").read()
        return False

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()

    def set_data(self, path: str, data: bytes) -> None:
        """As an operator's `set` does."""

        def sized(content: bytes) -> bytes:
            return struct.pack(">i", len(content)) + content

        new_session = struct.pack(">iqiq", 0, 0, 10_000, 0) + sized(bytes(16))
        set_data = struct.pack(">ii", 1, 5) + sized(path.encode()) + sized(data) + struct.pack(">i", -1)
        with (
            socket.create_connection(self.address, PATIENCE) as connection,
            connection.makefile("rb") as replies,
        ):
            for request in (new_session, set_data):
                connection.sendall(sized(request))
                reply = replies.read(int.from_bytes(replies.read(4), "big"))
        assert struct.unpack_from(">iqi", reply)[2] == 0


class Link:
    """A relay to `server`. While it is cut, bytes stop and nobody is told, as in a partition.

    The server sees its connections come from `source`.
    """

    def __init__(self, server: Address, source: str = "127.0.0.1") -> None:
        self._source = (source, 0)
        self._server = server
        self._whole = threading.Event()
        self._whole.set()
        self._acceptor = Acceptor(self._relay)
        self.address = self._acceptor.address

    def cut(self) -> None:
        self._whole.clear()

    def mend(self) -> None:
        self._whole.set()

    def close(self) -> None:
        self.mend()
        self._acceptor.close()

    def _relay(self, client: socket.socket) -> None:
        self._whole.wait()
        with (
            contextlib.suppress(OSError),
            client,
            socket.create_connection(self._server, source_address=self._source) as server,
        ):
            replies = in_background(lambda: self._pump(server, client))
            self._pump(client, server)
            replies.result(PATIENCE)

    def _pump(self, source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                self._whole.wait()
                sink.sendall(data)
        self._whole.wait()
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
