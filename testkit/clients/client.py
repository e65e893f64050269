"""Calls the stand-in API with some of Python's clients, and prints what each got.

Usage: client.py NAME...
"""

import os
import sys
from collections.abc import Callable

import anthropic
import httpx
import openai
import requests
from websockets.sync.client import connect

API = "https://api.example.com"
KEY = os.environ["OPENAI_API_KEY"]
HEADERS = {"Authorization": f"Bearer {KEY}"}


def with_requests() -> str:
    with requests.Session() as session:
        refused = session.put(f"{API}/upload", data=bytes(20 << 20), headers=HEADERS)
        echo = session.get(f"{API}/drip?coding=gzip", headers=HEADERS)
        return f"{refused.status_code} {echo.text}"


def with_httpx() -> str:
    with httpx.Client(http2=True, headers=HEADERS) as client:
        echo = client.get(f"{API}/drip")
        return f"{echo.http_version} {echo.text}"


def with_websockets() -> str:
    with connect("wss://api.example.com/socket", additional_headers=HEADERS) as socket:
        socket.send("hello")
        return f"{socket.recv()!s} {socket.recv()!s}"


def release() -> None:
    """The server sends the second word of a stream only after this."""
    requests.get(f"{API}/release").raise_for_status()


def with_openai() -> str:
    stream = openai.OpenAI(base_url=f"{API}/v1").chat.completions.create(
        model="small", messages=[{"role": "user", "content": "hi"}], stream=True
    )
    text = ""
    for chunk in stream:
        text += chunk.choices[0].delta.content or ""
        release()
    return text


def with_anthropic() -> str:
    text = ""
    with anthropic.Anthropic(base_url=API).messages.stream(
        model="small", max_tokens=9, messages=[{"role": "user", "content": "hi"}]
    ) as stream:
        for word in stream.text_stream:
            text += word
            release()
    return text


CLIENTS: dict[str, Callable[[], str]] = {
    "requests": with_requests,
    "httpx": with_httpx,
    "websockets": with_websockets,
    "openai": with_openai,
    "anthropic": with_anthropic,
}
for name in sys.argv[1:]:
    print(CLIENTS[name]())
