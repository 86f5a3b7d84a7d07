"""A loopback HTTP server that misbehaves on request."""

import gzip
import re
import threading
import time
import zlib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    number: int
    path: str
    query: str
    start: int | None  # None without a Range header
    stop: int | None
    headers: dict
    time: float


class Server(ThreadingHTTPServer):
    """Serves `files`. `fault(request)` may give a status, a status and headers, or a word:

    "drop" closes the connection, "stall" never answers, "cut" sends half the body and closes,
    "hang" sends half and then nothing, and "shift" sends a range that starts a byte late.
    "gzip" ignores the range and compresses the file, and "gzip range" compresses the range.
    """

    daemon_threads = True
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.requests, self.sent = {}, [], 0
        self.fault = lambda request: None
        self.label = lambda request: ""  # ends the ETag
        self.ranges = self.etags = True
        self.framing = "length"  # or "chunks", or "none"
        self.headers = {}
        self.lock, self.closing = threading.Lock(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def url(self, name=""):
        return f"http://127.0.0.1:{self.server_port}/{name}"

    def add(self, path):
        """Serve a copy of a local file, and give its URL."""
        self.files[path.name] = path.read_bytes()
        return self.url(path.name)

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        server, request = self.server, self._record()
        fault = server.fault(request)
        if fault in ("drop", "stall"):
            return self._abandon(wait=fault == "stall")
        if isinstance(fault, int | tuple):
            return self._refuse(*fault) if isinstance(fault, tuple) else self._refuse(fault)
        if request.path not in server.files:
            return self._refuse(404)
        body, status, headers = server.files[request.path], 200, dict(server.headers)
        if server.etags:
            headers["ETag"] = f'"{len(body)}-{zlib.crc32(body[:4096])}{server.label(request)}"'
        if server.ranges and request.start is not None and fault != "gzip":
            start, stop = request.start + (fault == "shift"), min(request.stop, len(body))
            if start >= len(body):
                return self._refuse(416, {"Content-Range": f"bytes */{len(body)}"})
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(body)}"
            body, status = body[start:stop], 206
        if fault in ("gzip", "gzip range"):
            body, headers["Content-Encoding"] = gzip.compress(body, mtime=0), "gzip"
        return self._send(status, headers, body, fault)

    def do_HEAD(self):
        self.do_GET()

    def _record(self):
        path, _, query = self.path[1:].partition("?")
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        span = (int(asked[1]), int(asked[2]) + 1) if asked else (None, None)
        with self.server.lock:
            number = len(self.server.requests)
            request = Request(number, path, query, *span, dict(self.headers), time.monotonic())
            self.server.requests.append(request)
        return request

    def _send(self, status, headers, body, fault):
        framing = self.server.framing
        if framing == "length":
            headers["Content-Length"] = len(body)
        elif framing == "chunks":
            headers["Transfer-Encoding"] = "chunked"
            body = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
        self._start(status, headers)
        broken = fault in ("cut", "hang")
        body = b"" if self.command == "HEAD" else body[: len(body) // 2] if broken else body
        with self.server.lock:
            self.server.sent += len(body)
        self.wfile.write(body)
        if broken or framing == "none":
            self._abandon(wait=fault == "hang")

    def _refuse(self, status, headers=()):
        self._start(status, {**dict(headers), "Content-Length": 0})

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _abandon(self, wait):
        if wait:
            self.server.closing.wait()
        self.close_connection = True
