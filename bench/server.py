"""A llama-server of the benchmark's own, on a free port of this machine."""

import json
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any


@dataclass
class Server:
    port: int
    process: subprocess.Popen[bytes]

    def ask(self, path: str, body: dict[str, Any] | None = None) -> Any:
        """Raises urllib's HTTPError if the server refuses."""
        data = json.dumps(body).encode() if body else None
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}{path}", data)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=3600) as reply:
            return json.load(reply)

    def becomes_ready(self) -> bool:
        while self.process.poll() is None:
            try:
                self.ask("/health")
            except (urllib.error.URLError, ConnectionError):
                time.sleep(0.02)
            else:
                return True
        return False


@contextmanager
def serving(*words: object, may_exit: bool = False) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [str(word) for word in (*words, "--host", "127.0.0.1", "--port", port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            server = Server(port, process)
            if not server.becomes_ready() and not may_exit:
                sys.exit(f"llama-server exited with {process.returncode}")
            yield server
        finally:
            process.kill()
