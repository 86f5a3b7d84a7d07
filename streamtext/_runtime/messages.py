"""Sending values between processes through a socket.

The system copies each large buffer from where it lies to where it will stay, without the GIL. So
shared memory would save little, and could run short in a container or outlive a killed process.
"""

import pickle
from collections.abc import Callable
from socket import socket
from typing import Any

import numpy as np

# A pickle, and then the large buffers that it refers to.
Message = list[Any]

_LARGE = 32 << 10  # bytes. Copying fewer costs less than a call of the system
_NUMBER = 8  # bytes


def packed(value: Any) -> Message:
    large = []

    def is_small(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _LARGE:
            return True
        large.append(buffer.raw())
        return False

    return [pickle.dumps(value, pickle.HIGHEST_PROTOCOL, buffer_callback=is_small), *large]


def unpacked(message: Message) -> Any:
    return pickle.loads(message[0], buffers=message[1:])


class Channel:
    """One end of a pair of sockets. It raises `EOFError` or `OSError` once the other has gone.

    A dead process's end stays open if it has forked. So whenever the socket's timeout passes,
    `is_alive` is asked.
    """

    def __init__(self, end: socket, is_alive: Callable[[], bool] = lambda: True) -> None:
        self._end = end
        self._is_alive = is_alive

    def send(self, message: Message) -> None:
        sizes = np.array([len(message), *map(len, message)], np.int64)
        for part in (sizes.tobytes(), *message):
            self._move(self._end.send, part)

    def receive(self) -> Message:
        count = self._received(_NUMBER).view(np.int64).item()
        sizes = self._received(count * _NUMBER).view(np.int64).tolist()
        return [self._received(size) for size in sizes]

    def _received(self, size: int) -> Any:
        buffer = np.empty(size, np.uint8)
        self._move(self._end.recv_into, buffer)
        return buffer

    def _move(self, move_some: Callable[[memoryview], int], buffer: Any) -> None:
        left = memoryview(buffer)
        while left:
            try:
                moved = move_some(left)
            except TimeoutError:
                if self._is_alive():
                    continue
                moved = 0
            if not moved:
                raise EOFError
            left = left[moved:]
