import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest

from emma.recordings.catalog import sources


class Files(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.server.on_request()
        _, _, project, _, name = unquote(self.path).split("/", 4)
        data = (self.server.folder / project / name).read_bytes()
        is_faulty = self.server.faulty in name and self.server.asked.count(self.path) <= self.server.failures
        fault = self.server.fault if is_faulty else None
        self.send_response({"missing": 404, "busy": 429}.get(fault, 200))
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write({"cut": data[:100], "altered": data[::-1]}.get(fault, data))

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64
    fault, faulty, failures = None, "ec3k", 1000
    """What goes wrong, with the files whose names hold which text, and how many times for each."""

    def on_request(self):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path, own_cache):
    """Stands in for GitHub, and serves the folder `makers`. A retry does not wait."""
    with Server(("127.0.0.1", 0), Files) as server:
        server.folder, server.asked = tmp_path / "makers", []
        monkeypatch.setattr(sources, "HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr("pooch.core.time", type("NoWait", (), {"sleep": lambda seconds: None}))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
