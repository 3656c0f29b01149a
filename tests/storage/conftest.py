"""Servers on 127.0.0.1. Nothing here may reach any other host."""

import os
import socket
import struct
import threading
from typing import NamedTuple

import pytest

import cards
import framestore as fs
from benchmarks import server
from framestore.storage import client


class Redirect(NamedTuple):
    location: str


class Faulty(server.Handler):
    """`server.fault(request)` says how to answer: None, a status, a word, or a `Redirect`."""

    @property
    def name(self):
        return self.server.rename(super().name)

    def serve(self):
        self.server.seen.append(self)
        self.server.asked.append(self.name)
        self.fault = self.server.fault(self)
        if isinstance(self.fault, int):
            self.begin(self.fault, 0, self.server.error_headers)
        elif isinstance(self.fault, Redirect):
            self.begin(302, 0, {"Location": self.fault.location})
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
def only_this_machine(monkeypatch, tmp_path_factory):
    """No proxy, no credentials of the user's, no telemetry, and no cloud's metadata server."""
    prefixes = ("AWS_", "FSSPEC_", "GCE_", "GCSFS_", "GOOGLE_", "HF_", "HUGGING")
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(prefixes):
            monkeypatch.delenv(name)
    for name in "AWS_EC2_METADATA_DISABLED", "NO_GCE_CHECK", "DO_NOT_TRACK", "GCSFS_NO_TELEMETRY":
        monkeypatch.setenv(name, "true")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("HF_HOME", str(tmp_path_factory.getbasetemp() / "huggingface"))
    monkeypatch.setenv("NETRC", os.devnull)
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setattr(client, "FIRST_PAUSE", 0.001)


class Web(server.Server):
    """It serves every test's files. `rename` gives the file that a request's path stands for."""

    redirect = Redirect

    def __init__(self, folder):
        self.seen, self.asked, self.ending = [], [], threading.Event()
        self.fault, self.error_headers = lambda request: None, {}
        self.rename = lambda name: name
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


def serving(tmp_path_factory):
    with Web(tmp_path_factory.getbasetemp()) as running:
        yield running
        running.ending.set()
        running.shutdown()


web = pytest.fixture(serving, name="web")
other_web = pytest.fixture(serving, name="other_web")  # A CDN or a proxy.


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that retries would have slept."""
    slept, sleep = [], client.asyncio.sleep
    monkeypatch.setattr(client.asyncio, "sleep", lambda seconds: slept.append(seconds) or sleep(0))
    return slept


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Two short raw videos, for tests in which only the way to the bytes matters."""
    path = tmp_path_factory.mktemp("tiny") / "a b.store"
    with fs.Writer(path) as writer:
        for key, first in ("a", 0), ("b", 20):
            writer.add(key, [cards.card(first + n, 48, 32) for n in range(8)], fps=10)
    return path
