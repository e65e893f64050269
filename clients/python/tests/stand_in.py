"""A server that records requests, and answers as no runner of this release would."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import UnixStreamServer
from typing import Self


@dataclass
class Received:
    method: str
    target: str
    headers: dict[str, str]
    body: bytes


class StandIn(UnixStreamServer):
    def __init__(self, path: Path) -> None:
        super().__init__(str(path), Handler)
        self.path = path
        self.received: list[Received] = []
        self.answer = b""

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.01]).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()

    def answer_with(self, *lines: object, status: int = 200, missing_bytes: int = 0) -> None:
        """Each line is sent as JSON. With `missing_bytes`, the body breaks off after them."""
        body = "".join(json.dumps(line) + "\n" for line in lines).encode()
        head = f"HTTP/1.1 {status} \r\nContent-Length: {len(body) + missing_bytes}\r\n\r\n"
        self.answer = head.encode() + body


class Handler(BaseHTTPRequestHandler):
    server: StandIn

    def respond(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.received.append(Received(self.command, self.path, dict(self.headers), body))
        self.wfile.write(self.server.answer)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = respond
