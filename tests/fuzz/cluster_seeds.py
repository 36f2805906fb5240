"""The first inputs of the target `cluster`."""

from collections.abc import Iterator

ADDRESSES = (
    b"hms1.example.com:9083",
    b"10.0.0.1:1",
    b"[fd00::1]:65535",
    b"[fe80::1%eth0]:9083",
    b"self:9084",
)
NO_ADDRESSES = (b"", b":9083", b"a:0", b"a:65536", b"u@a:1/b", b"a\nforged line:1", b"\x1bc:1", b"\xff:1")


def cluster() -> Iterator[list[tuple[int, bytes]]]:
    """The pieces of each script."""
    for text in (*ADDRESSES, *NO_ADDRESSES):
        yield [(0, text), (0, text + b"_1f_0000000002"), (0, b"guard_1:9084_2e_0000000001"), (0, b"a_b")]
    yield [(1, b"\1secret"), (2, b"\1secreT"), (255, b"\1")]
