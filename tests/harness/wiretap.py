"""Records what real clients and servers send each other, as a packet capture would, without privileges."""

import contextlib
import socket
import threading
from collections.abc import Callable, Iterator

from harness.packets import Network, Segment
from harness.support import Acceptor, Address, in_background


@contextlib.contextmanager
def wiretap(server: Address) -> Iterator[tuple[Address, list[Segment]]]:
    """A relay to `server`: its address, and the segments so far, which go to the metastore's usual port."""
    network, lock = Network(), threading.Lock()

    def pump(source: socket.socket, destination: socket.socket, record: Callable[[bytes], None]) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1400):
                with lock:
                    record(data)
                destination.sendall(data)
            destination.shutdown(socket.SHUT_WR)

    def relay(client: socket.socket) -> None:
        with lock:
            conversation = network.connect()
        with client, socket.create_connection(server) as upstream:
            for end in (upstream, client):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = in_background(lambda: pump(upstream, client, conversation.server_sends))
            pump(client, upstream, conversation.client_sends)
            replies.result()

    with contextlib.closing(Acceptor(relay)) as acceptor:
        yield acceptor.address, network.segments
