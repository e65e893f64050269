"""Runs one step on a Sandstep runner, with the standard library alone.

Usage: python3 worker.py SOCKET shell|container-step REQUEST_JSON
"""

import http.client
import json
import socket
import sys
import time
import uuid
from contextlib import closing
from typing import Any

TRIES = 5


def attempt(path: str, kind: str, request: str, key: str) -> Any:
    """Shows the step's output as it comes, and returns the object with its result or error."""
    with closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(path)
        headers = {"Accept": "application/x-ndjson", "Idempotency-Key": key}
        connection.request("POST", f"/v1/{kind}", request.encode(), headers)
        for line in connection.getresponse():
            event = json.loads(line)
            if "result" in event or "error" in event:
                return event
            sys.stderr.write(event.get("data", ""))
    raise ConnectionError("the runner hung up")


def run_step(path: str, kind: str, request: str) -> Any:
    """Every try has the same key, so at most one commit lands."""
    key = str(uuid.uuid4())
    for tries in range(TRIES):
        time.sleep(2**tries - 1)
        try:
            last = attempt(path, kind, request, key)
        except (OSError, ValueError, http.client.HTTPException) as cause:
            last = {"error": {"message": str(cause), "retryable": True}}
        if "result" in last:
            return last["result"]
        if not last["error"]["retryable"]:
            break
    return {"error": last["error"]}


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    answer = run_step(*sys.argv[1:])
    print(json.dumps(answer))
    sys.exit(1 if "error" in answer or answer.get("passed") is False else 0)
