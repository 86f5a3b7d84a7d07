"""A loopback file server that adds latency, at very little cost in CPU.

GET /MILLISECONDS/PATH waits, then sends a range of the file. GET /sent gives the bytes sent so
far. It prints its port, and ends when its standard input closes.
"""

import os
import re
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

_sent: list[int] = []


def serve(connection: socket.socket, root: Path) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with connection, suppress(ConnectionError):
        request = b""
        while more := connection.recv(4096):
            request += more
            if request.endswith(b"\r\n\r\n"):
                answer(connection, request.decode(), root)
                request = b""


def answer(connection: socket.socket, request: str, root: Path) -> None:
    _, latency, *parts = request.split()[1].split("/")
    if latency == "sent":
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 20\r\n\r\n%20d" % sum(_sent))
        return
    time.sleep(int(latency) / 1000)
    first, last = map(int, re.findall(r"bytes=(\d+)-(\d+)", request)[0])
    with root.joinpath(*parts).open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        count = min(last + 1, size) - first
        head = (
            f'HTTP/1.1 206 Partial Content\r\nETag: "{size}"\r\nContent-Length: {count}\r\n'
            f"Content-Range: bytes {first}-{first + count - 1}/{size}\r\n\r\n"
        )
        _sent.append(count)
        connection.sendall(head.encode())
        connection.sendfile(file, first, count)


def accept(listener: socket.socket, root: Path) -> None:
    while True:
        threading.Thread(target=serve, args=(listener.accept()[0], root), daemon=True).start()


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0), backlog=512)
    threading.Thread(target=accept, args=(listener, Path(sys.argv[1])), daemon=True).start()
    print(listener.getsockname()[1], flush=True)
    sys.stdin.read()
