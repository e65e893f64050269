"""Serves a loopback port's gRPC over mutual TLS, and prints its own port.

Usage: tls_front.py PORT DIRECTORY, which holds ca.pem, server.pem and server.key.
"""

import asyncio
import ssl
import sys
from asyncio import StreamReader, StreamWriter


async def copy(source: StreamReader, sink: StreamWriter) -> None:
    while data := await source.read(65536):
        sink.write(data)
        await sink.drain()
    sink.close()


async def serve(port: int, directory: str) -> None:
    async def relay(reader: StreamReader, writer: StreamWriter) -> None:
        answers, requests = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(reader, requests), copy(answers, writer), return_exceptions=True)

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=f"{directory}/ca.pem")
    tls.load_cert_chain(f"{directory}/server.pem", f"{directory}/server.key")
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.set_alpn_protocols(["h2"])
    server = await asyncio.start_server(relay, "127.0.0.1", 0, ssl=tls)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(serve(int(sys.argv[1]), sys.argv[2]))
