"""Talking to the server. Each call has its own connection, so cancelling it ends what it runs."""

import asyncio
import codecs
import contextlib
import json
import os
import ssl
import struct
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

import h11

from ._errors import FumehoodError, raise_any_error
from ._types import ServerOptions

CONNECT_SECONDS = 15
CHUNK_SIZE = 128 * 1024  # also the most that a frame may hold
FRAME_HEADER = struct.Struct("!BI")
FRAME_JSON, FRAME_STDIN, FRAME_STDOUT, FRAME_STDERR, FRAME_END = 1, 2, 3, 4, 7
UPGRADE = [("Connection", "Upgrade"), ("Upgrade", "fumehood-stream/1")]

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def as_json(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{type(value).__name__} cannot be sent as JSON")


async def read_reply(reader: asyncio.StreamReader, http: h11.Connection) -> dict[str, Any] | None:
    """None if the connection now carries frames."""
    content, status = bytearray(), 0
    while not isinstance(event := http.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:  # a head is read by lines, so that no frame is read with it
            http.receive_data(await (reader.read(CHUNK_SIZE) if status else reader.readline()))
        elif event is h11.PAUSED:
            return None
        elif isinstance(event, h11.Response):
            status = event.status_code
        elif isinstance(event, h11.Data):
            content += event.data
    try:
        reply: dict[str, Any] = json.loads(content or "{}")
        raise_any_error(reply)
    except (ValueError, TypeError, KeyError, AttributeError):
        status = status if status >= 300 else 502
    if status >= 300:
        raise FumehoodError(f"unexpected reply with status {status}; is that a fumehood server?", "malformed")
    return reply


class Server:
    def __init__(self, options: ServerOptions) -> None:
        url = options.get("url") or os.environ.get("FUMEHOOD_URL")
        self.key = (options.get("api_key") or os.environ.get("FUMEHOOD_API_KEY") or "").strip()
        self.token = (options.get("user_token") or os.environ.get("FUMEHOOD_USER_TOKEN") or "").strip()
        self.socket = os.path.join(os.environ.get("FUMEHOOD_STATE_DIR") or "/var/lib/fumehood", "api.sock")
        self.url = urlsplit(url) if url else None
        if self.url and not (self.url.scheme in ("http", "https") and self.url.hostname and not self.url.username):
            raise ValueError("the URL must be like http://127.0.0.1:7380 or https://HOST")

    async def open(self) -> Streams:
        try:
            if not self.url:
                return await asyncio.open_unix_connection(self.socket)
            secure = self.url.scheme == "https"
            connecting = asyncio.open_connection(
                self.url.hostname, self.url.port or (443 if secure else 80), ssl=secure
            )
            return await asyncio.wait_for(connecting, CONNECT_SECONDS)
        except ssl.SSLCertVerificationError as error:
            raise FumehoodError(
                f"the server's certificate does not verify ({error.verify_message}); "
                "if it is from a private CA, name that CA's file in SSL_CERT_FILE",
                "unavailable",
            ) from error
        except (OSError, asyncio.TimeoutError, AttributeError) as error:  # Windows has no Unix sockets
            raise FumehoodError(
                f"cannot reach {self.url.geturl() if self.url else self.socket} ({error or 'timed out'}); "
                "run `sudo fumehood serve`, and set FUMEHOOD_URL and FUMEHOOD_API_KEY",
                "unavailable",
            ) from error

    @contextlib.asynccontextmanager
    async def exchange(
        self, method: str, path: str, body: object, extra: list[tuple[str, str]]
    ) -> AsyncIterator[tuple[dict[str, Any] | None, Streams]]:
        content = b"" if body is None else json.dumps(body, allow_nan=False, default=as_json).encode()
        headers = [("Host", self.url.netloc if self.url else "localhost"), ("Content-Length", str(len(content)))]
        headers += [("Content-Type", "application/json"), *extra]
        if self.key:
            headers.append(("Authorization", f"Bearer {self.key}"))
        if self.token:
            headers.append(("Fumehood-User-Token", self.token))
        prefix = self.url.path.rstrip("/") if self.url else ""
        http = h11.Connection(h11.CLIENT)
        request = h11.Request(method=method, target=prefix + path, headers=headers)

        reader, writer = await self.open()
        try:
            for event in (request, h11.Data(content), h11.EndOfMessage()):
                writer.write(http.send(event) or b"")
            yield await read_reply(reader, http), (reader, writer)
        except (ConnectionError, asyncio.IncompleteReadError, h11.RemoteProtocolError) as error:
            raise FumehoodError(f"the server went away before it had answered: {error}", "closed") from error
        finally:
            writer.transport.abort()

    async def call(self, method: str, path: str, body: object = None) -> dict[str, Any]:
        async with self.exchange(method, path, body, []) as (reply, _):
            return reply or {}

    async def stream(
        self, path: str, body: object, stdin: bytes, listeners: Mapping[int, Callable[[str], object]]
    ) -> dict[str, Any]:
        """Hands each listener its stream as it comes, and returns the result."""
        decoders = {kind: codecs.getincrementaldecoder("utf-8")("replace") for kind in listeners}
        async with self.exchange("POST", path, body, UPGRADE) as (_, (reader, writer)):
            writer.write(FRAME_HEADER.pack(FRAME_END, 0))
            for start in [*range(0, len(stdin), CHUNK_SIZE), len(stdin)]:
                piece = stdin[start : start + CHUNK_SIZE]
                writer.write(FRAME_HEADER.pack(FRAME_STDIN, len(piece)) + piece)

            while True:
                kind, size = FRAME_HEADER.unpack(await reader.readexactly(FRAME_HEADER.size))
                payload = await reader.readexactly(size)
                if kind in listeners and (text := decoders[kind].decode(payload)):
                    listeners[kind](text)
                elif kind == FRAME_JSON:
                    raise_any_error(event := json.loads(payload))
                    if event["event"] == "result":
                        return dict(event["result"])
