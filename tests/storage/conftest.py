"""Servers on 127.0.0.1. Nothing here may reach any other host."""

import os
import socket
import struct
import threading

import pytest

import framestore as fs
from benchmarks import server
from framestore.storage import client


class Faulty(server.Handler):
    """`server.fault(request)` says how to spoil an answer: None, a status, or a word."""

    def serve(self):
        self.server.seen.append(self)
        self.server.asked.append(self.name)
        self.fault = self.server.fault(self)
        if isinstance(self.fault, int):
            self.begin(self.fault, 0, self.server.error_headers)
        elif self.fault in ("reset", "stall"):
            if self.fault == "stall":
                self.server.ending.wait()
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
            os.close(self.connection.detach())
        else:
            super().serve()

    def answer(self, status, headers, path, start, length):
        size = os.path.getsize(path)
        if self.fault == "whole":
            status, headers, start, length = 200, {}, 0, size
        elif self.fault == "shifted":
            start += 1 if start == 0 else -1
            headers["Content-Range"] = f"bytes {start}-{start + length - 1}/{size}"
        elif self.fault == "short":
            length -= 1
        elif self.fault == "cut":
            self.close_connection = True
            return self.begin(status, length, headers)
        return super().answer(status, headers, path, start, length)


@pytest.fixture(autouse=True)
def only_this_machine(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("AWS_", "FSSPEC_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setattr(client, "FIRST_PAUSE", 0.001)


class Web(server.Server):
    """It serves every test's files."""

    def __init__(self, folder):
        self.seen, self.asked, self.ending = [], [], threading.Event()
        self.fault, self.error_headers = lambda request: None, {}
        super().__init__(folder, handler=Faulty)

    def url_of(self, store):
        return f"{self.url}/{store.relative_to(self.folder)}"

    def open(self, store, **options):
        return fs.FrameStore(self.url_of(store), **options)

    def open_as_s3(self, store, **config):
        """To s3fs, its first folders are buckets."""
        options = self.s3_options(self.url) | {"config_kwargs": config}
        return fs.FrameStore(f"s3://{store.relative_to(self.folder)}", storage_options=options)

    @staticmethod
    def s3_options(endpoint):
        keys = {"key": "KEY-OF-THE-TEST", "secret": "SECRET-OF-THE-TEST"}
        return keys | {"endpoint_url": endpoint, "client_kwargs": {"region_name": "eu-west-1"}}

    def fail(self, fault, times=10**9, part="/frames/c"):
        """Spoil the next answers for files with `part` in their names."""
        left = iter(range(times))
        self.fault = lambda r: fault if part in r.name and next(left, None) is not None else None
        self.asked.clear()

    def served(self, part="/frames/c"):
        return [request for request in self.log if part in request.name]


@pytest.fixture
def web(tmp_path_factory):
    with Web(tmp_path_factory.getbasetemp()) as running:
        yield running
        running.ending.set()
        running.shutdown()
