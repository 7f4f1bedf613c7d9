"""The real Prometheus on loopback, and a stand-in for the node-exporters that it scrapes."""

import json
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import Any

from testbed.binaries import binary
from testbed.plane import free_port, process

Reply = tuple[int, str]


@contextmanager
def serving(
    answer: Callable[[str, Any], Reply], tls: ssl.SSLContext | None = None
) -> Iterator[int]:
    """Gives the port. `answer` is given each GET's path and headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            status, text = answer(self.path, self.headers)
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # A client may have given up.
        if tls is not None:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


class Machine:
    """Two CPUs and some memory, each used by a fraction that a test may change."""

    def __init__(self, cpu: float, memory: float) -> None:
        self.cpu, self.memory = cpu, memory
        self._idle, self._at = 1000.0, time.time_ns() // 10**6

    def metrics(self) -> str:
        # Samples carry their own time, so a late scrape does not bend the rate.
        now = time.time_ns() // 10**6
        self._idle, self._at = self._idle + (now - self._at) / 1000 * (1 - self.cpu), now
        lines = [f'node_cpu_seconds_total{{cpu="{n}",mode="idle"}} {self._idle}' for n in (0, 1)]
        lines.append('node_cpu_seconds_total{cpu="0",mode="nice"} 7')
        lines.append(f"node_memory_MemAvailable_bytes {1e9 * (1 - self.memory)}")
        lines.append("node_memory_MemTotal_bytes 1e9")
        return "".join(f"{line} {now}\n" for line in lines)


@contextmanager
def prometheus(folder: Path, machines: dict[str, Machine], rule_file: str) -> Iterator[str]:
    """Gives the URL. Each key is a machine's `instance`: a label, which is never dialled."""
    listed = list(machines.values())
    with serving(lambda path, _: (200, listed[int(path[1:])].metrics())) as port:
        targets = [
            {
                "targets": [f"127.0.0.1:{port}"],
                "labels": {"instance": name, "__metrics_path__": f"/{n}"},
            }
            for n, name in enumerate(machines)
        ]
        (folder / "rules.yaml").write_text(rule_file)
        config = {
            "global": {"scrape_interval": "250ms", "evaluation_interval": "250ms"},
            "rule_files": ["rules.yaml"],
            "scrape_configs": [{"job_name": "node", "static_configs": targets}],
        }
        (folder / "prometheus.json").write_text(json.dumps(config))
        address = f"127.0.0.1:{free_port()}"
        command = [
            binary("prometheus"),
            f"--config.file={folder / 'prometheus.json'}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address={address}",
        ]
        with process(command, folder / "prometheus.log"):
            yield f"http://{address}"
