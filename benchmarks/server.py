"""A web server on 127.0.0.1 that serves ranges of a folder's files after a delay, and logs them.

    python -m benchmarks.server FOLDER SECONDS

It prints its URL, and ends when its input does. `/log` gives the requests since the last `/log`.
"""

import json
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote
from urllib.request import ProxyHandler, build_opener


class Served(NamedTuple):
    name: str
    start: int
    length: int


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: "Server"

    def handle(self) -> None:
        with suppress(ConnectionError):  # A client may hang up once it has enough.
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def begin(self, status: int, length: int, headers: dict[str, str] | None = None) -> None:
        self.send_response_only(status)
        for name, value in {"Content-Length": str(length), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()

    @property
    def name(self) -> str:
        return unquote(self.path.partition("?")[0]).lstrip("/")

    def do_GET(self) -> None:
        if self.name == "log":
            log, self.server.log = self.server.log, []
            self.begin(200, len(data := json.dumps(log).encode()))
            self.wfile.write(data)
        else:
            self.serve()

    def serve(self) -> None:
        time.sleep(self.server.delay)
        path = os.path.join(self.server.folder, self.name)
        if ".." in self.name.split("/") or not os.path.isfile(path):
            self.server.log.append(Served(self.name, 0, 0))
            return self.begin(404, 0)
        start, stop = 0, (size := os.path.getsize(path))
        status, headers = 200, {"Accept-Ranges": "bytes"}
        if asked := re.fullmatch(r"bytes=([0-9]+)-([0-9]*)", self.headers.get("Range", "")):
            start, stop = int(asked[1]), min(int(asked[2] or size) + 1, size)
            if start >= size:
                return self.begin(416, 0, {"Content-Range": f"bytes */{size}"})
            status, headers["Content-Range"] = 206, f"bytes {start}-{stop - 1}/{size}"
        self.server.log.append(Served(self.name, start, stop - start))
        return self.answer(status, headers, path, start, stop - start)

    def answer(
        self, status: int, headers: dict[str, str], path: str, start: int, length: int
    ) -> None:
        self.begin(status, length, headers)
        if length:
            with open(path, "rb", buffering=0) as file:
                self.connection.sendfile(file, start, length)


class Server(ThreadingHTTPServer):
    request_queue_size, block_on_close = 256, False

    def __init__(self, folder: Path, delay: float = 0, handler: type[Handler] = Handler) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.folder, self.delay, self.url = folder, delay, f"http://127.0.0.1:{self.server_port}"
        self.log: list[Served] = []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()


@contextmanager
def in_a_process(folder: Path, delay: float) -> Iterator[str]:
    command = [sys.executable, __file__, str(folder), str(delay)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        yield process.stdout.readline().decode().strip()


def take_log(url: str) -> list[Served]:
    with build_opener(ProxyHandler({})).open(f"{url}/log") as response:
        return [Served(*row) for row in json.load(response)]


if __name__ == "__main__":
    print(Server(Path(sys.argv[1]), float(sys.argv[2])).url, flush=True)
    sys.stdin.read()
