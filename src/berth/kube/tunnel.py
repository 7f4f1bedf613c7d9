"""A connection through an HTTP, HTTPS or SOCKS5 proxy."""

import asyncio
import base64
from urllib.parse import SplitResult, unquote

from berth.kube.tls import client_context

_PORTS = {"http": 80, "https": 443, "socks5": 1080}


async def tunnel(proxy: SplitResult, host: str, port: int) -> asyncio.Transport:
    """The caller gives the transport a protocol of its own."""
    reader = asyncio.StreamReader()
    transport, _ = await asyncio.get_running_loop().create_connection(
        lambda: asyncio.StreamReaderProtocol(reader),
        proxy.hostname or "",
        proxy.port or _PORTS[proxy.scheme],
        ssl=client_context(b"", insecure=False) if proxy.scheme == "https" else None,
    )
    login = [unquote(each or "").encode() for each in (proxy.username, proxy.password)]
    ask = _ask_by_socks if proxy.scheme == "socks5" else _ask_by_http
    try:
        await ask(transport, reader, login if proxy.username else [], host, port)
    except BaseException as error:
        transport.abort()
        if isinstance(error, asyncio.IncompleteReadError | asyncio.LimitOverrunError):
            raise ConnectionError("the proxy gave no answer") from None
        raise
    return transport


async def _ask_by_http(
    out: asyncio.Transport, reader: asyncio.StreamReader, login: list[bytes], host: str, port: int
) -> None:
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    head = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n"
    if login:
        head += f"Proxy-Authorization: Basic {base64.b64encode(b':'.join(login)).decode()}\r\n"
    out.write(f"{head}\r\n".encode())
    status = (await reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")[0]
    if status.split()[1:2] != [b"200"]:
        raise ConnectionError(f"the proxy answered {status.decode(errors='replace')}")


async def _ask_by_socks(
    out: asyncio.Transport, reader: asyncio.StreamReader, login: list[bytes], host: str, port: int
) -> None:
    """RFC 1928, and RFC 1929 for the login."""

    async def answer_to(message: bytes, *good: int) -> int:
        out.write(message)
        if (code := (await reader.readexactly(2))[1]) not in good:
            raise ConnectionError(f"the proxy refused, with SOCKS code {code}")
        return code

    methods = b"\0\2" if login else b"\0"
    if await answer_to(b"\5" + _counted(methods), *methods):
        await answer_to(b"\1" + b"".join(map(_counted, login)), 0)
    await answer_to(b"\5\1\0\3" + _counted(host.encode()) + port.to_bytes(2), 0)
    # The rest is the address that the proxy bound, which is of no use.
    _, kind, first = await reader.readexactly(3)
    await reader.readexactly({1: 3, 4: 15}.get(kind, first) + 2)


def _counted(field: bytes) -> bytes:
    if len(field) > 255:
        raise ConnectionError("a name or password is too long for SOCKS")
    return bytes([len(field)]) + field
