"""A scripted HTTP server on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        status, content, headers = self.server.answers.pop(0)
        length = 0 if headers.pop("unread", False) else int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        self.server.requests.append((self.client_address, self.path, self.headers, body))
        self.close_connection = headers.pop("hang up", False)
        self.send_response(status)
        for name, value in ({"Content-Length": len(content)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Gives its `answers` (status, body, headers) in turn, and records `requests`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answers, server.requests = [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("RACKLOOP_URL", server.url)
        monkeypatch.setenv("RACKLOOP_TOKEN", "s3cret")
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
