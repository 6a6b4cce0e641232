"""The messages of the link, and its addresses."""

import enum
import math
import socket
import struct
from contextlib import suppress
from typing import Any

import numpy as np
from jaxtyping import Float

from magpilot.core.errors import MagpilotError

VERSION = 1
MAX_BYTES = 4 * 2**20  # of a message: a flux map of 700 by 700 fits
ADDRESS_VARIABLE = "MAGPILOT_LINK"
START = struct.Struct("<Qd")  # of a reset: the seed, and the time in the task

_HEADER = struct.Struct("<IHH")  # the length of what follows, the version and the kind
_AT_ONCE = 2**16  # bytes. One read brings most messages whole.
_NUMBER = np.dtype("<f8")
_INTERVAL = struct.Struct("ll")  # the system's timeval
_GREATEST = 1e30  # Anything beyond would soon be infinite in float32.

Values = Float[np.ndarray, " value"]


class Kind(enum.IntEnum):
    HELLO = 1
    RESET = 2
    STEP = 3
    STATE = 4
    FAILURE = 5
    CLOSE = 6


class LinkError(MagpilotError):
    """The other end broke the protocol. The message follows that end's name."""


class Connection:
    def __init__(self, peer: socket.socket) -> None:
        if peer.family != socket.AF_UNIX:
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        peer.settimeout(None)
        self._socket, self._timeout, self._held = peer, 0.0, b""

    def send(self, kind: Kind, payload: bytes = b"", timeout: float | None = None) -> None:
        try:
            self._limit(timeout or 0)
            self._socket.sendall(_HEADER.pack(len(payload), VERSION, kind) + payload)
        except OSError as error:
            raise _broken(error) from None

    def receive(self, kinds: tuple[Kind, ...], timeout: float | None) -> tuple[int, bytes]:
        """The next message, which must be of one of these kinds."""
        try:
            self._limit(timeout or 0)
            if not (held := self._held or self._socket.recv(_AT_ONCE)):
                raise LinkError("closed the link")
            if len(held) < (start := _HEADER.size):
                held = self._filled(held, 0, start)
            length, version, kind = _HEADER.unpack_from(held)
            if version != VERSION:
                raise LinkError(f"uses version {version} of the link, and not {VERSION}")
            if length > MAX_BYTES:
                raise LinkError(f"sent a message of {length:,} bytes, over {MAX_BYTES:,}")
            if kind not in kinds:
                due = " or ".join(f"{due.name} ({due})" for due in kinds)
                raise LinkError(f"sent a message of kind {kind} where {due} was due")
            if len(held) < (end := start + length):
                held = self._filled(held, start, length)
            self._held = held[end:]
            return kind, held[start:end]
        except OSError as error:
            raise _broken(error) from None

    def tell(self, kind: Kind, payload: bytes = b"") -> None:
        """If that can be done at once."""
        with suppress(LinkError):
            self.send(kind, payload, timeout=1e-3)

    def close(self) -> None:
        self.tell(Kind.CLOSE)
        self._socket.close()

    def _limit(self, seconds: float) -> None:
        """0 is for ever. The kernel keeps the time: Python's way doubles the system calls."""
        if not seconds <= self._timeout <= 1.05 * seconds:
            interval = _INTERVAL.pack(*divmod(math.ceil(1e6 * seconds), 10**6))
            for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
                self._socket.setsockopt(socket.SOL_SOCKET, option, interval)
            self._timeout = seconds

    def _filled(self, held: bytes, start: int, length: int) -> bytes:
        """With at least `length` bytes after `start`."""
        while (missing := start + length - len(held)) > 0:
            if not (part := self._socket.recv(max(missing, _AT_ONCE))):
                count = length - missing
                raise LinkError(f"sent a truncated message, with {count} of {length} bytes")
            held += part
        return held


def _broken(error: OSError) -> LinkError:
    if isinstance(error, BlockingIOError):
        return LinkError("was silent past the timeout")
    return LinkError(f"closed the link ({error.strerror})")


def packed(values: Any) -> bytes:
    return np.asarray(values, _NUMBER).tobytes()


def unpacked(payload: bytes, names: list[str]) -> Values:
    """`names` has one for each number that is due."""
    if len(payload) != 8 * len(names):
        raise LinkError(f"sent {len(payload)} bytes where {len(names)} numbers of 8 were due")
    values = np.frombuffer(payload, _NUMBER)
    if np.vdot(values, values) < _GREATEST**2:  # the quickest test that most pass
        return values
    if not (is_sound := np.abs(values) < _GREATEST).all():
        first = int(np.argmin(is_sound))
        raise LinkError(f"sent {values[first]:g} for {names[first]!r}, which must be finite")
    return values


def endpoint(address: str) -> tuple[socket.AddressFamily, Any]:
    """Of `unix:PATH`, `HOST:PORT` or `PORT`, which is on loopback."""
    host, _, port = address.strip().rpartition(":")
    if address.startswith("unix:"):
        return socket.AF_UNIX, address.removeprefix("unix:")
    if not (port.isdecimal() and int(port) < 2**16):
        raise ValueError("write unix:PATH, HOST:PORT or a port.")
    return socket.AF_INET, (host or "127.0.0.1", int(port))


def listening(address: str) -> tuple[socket.socket, str]:
    """With the address that reaches it. Port 0 is any free one."""
    family, place = endpoint(address)
    listener = socket.create_server(place, family=family, backlog=socket.SOMAXCONN)
    is_unix = family == socket.AF_UNIX
    return listener, address if is_unix else f"{place[0]}:{listener.getsockname()[1]}"


def connected(address: str, timeout: float | None) -> Connection:
    family, place = endpoint(address)
    peer = socket.socket(family)
    try:
        peer.settimeout(timeout)
        peer.connect(place)
    except OSError as error:
        peer.close()
        raise LinkError(f"cannot be reached at {address} ({error.strerror or error})") from None
    return Connection(peer)
