"""One extender's HTTP endpoint."""

import base64
import logging
import os
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

import aiohttp
import msgspec

from berth.api.errors import InputError, Problem
from berth.config.durations import parse_duration
from berth.config.schema import Extender, ExtenderTls
from berth.kube.client import NoReply, Refused
from berth.kube.proxies import proxy_for
from berth.kube.tls import client_context

log = logging.getLogger(__name__)

_DEFAULT_TIMEOUT = 5.0
_REFUSED = 400


def failure(message: str) -> Refused:
    """The extender certainly did not do what was asked."""
    return Refused(_REFUSED, message)


class Transport:
    def __init__(self, extender: Extender) -> None:
        self._timeout = parse_duration(extender.http_timeout, "httpTimeout") or _DEFAULT_TIMEOUT
        self._session: aiohttp.ClientSession | None = None
        written = extender.tls_config or ExtenderTls()
        try:
            url = urlsplit(extender.url_prefix.rstrip("/"))
            # A password in the URL must reach no log, and no pod's condition.
            self.name = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()
            proxy = proxy_for(url, os.environ)
        except ValueError as error:
            raise InputError(Problem("extenders: urlPrefix", str(error))) from None
        headers = {"Content-Type": "application/json"}
        if url.username is not None:
            secret = unquote_to_bytes(f"{url.username}:{url.password or ''}")
            headers["Authorization"] = f"Basic {base64.b64encode(secret).decode()}"
        self._options: dict[str, Any] = {"proxy": proxy or None, "headers": headers}
        if url.scheme == "https":
            tls = self._tls(written, extender.enable_https)
            self._options |= {"ssl": tls, "server_hostname": written.server_name or None}

    def _tls(self, written: ExtenderTls, enable_https: bool) -> ssl.SSLContext:
        def pem(data: bytes, file: str) -> bytes:
            return data or (Path(file).read_bytes() if file else b"")

        try:
            authority = pem(written.ca_data, written.ca_file)
            pair = (
                pem(written.cert_data, written.cert_file),
                pem(written.key_data, written.key_file),
            )
            # Upstream takes enableHTTPS with no authority to mean that none is wanted.
            if insecure := written.insecure or (enable_https and not authority):
                log.warning("the certificate of the extender %s is not verified", self.name)
            return client_context(authority, insecure, *pair)
        except OSError as error:
            raise InputError(Problem(f"extender {self.name}: tlsConfig", str(error))) from None

    async def post(self, verb: str, body: object) -> Any:
        """Raises Refused, or NoReply where the extender may have acted."""
        if self._session is None:
            self._session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(self._timeout))
        doing = f'Post "{self.name}/{verb}"'
        try:
            async with self._session.post(
                f"{self.name}/{verb}", data=msgspec.json.encode(body), **self._options
            ) as response:
                if response.status != 200:
                    at = f"URL {self.name}/{verb}, code {response.status}"
                    raise failure(f"failed {verb} with extender at {at}")
                return msgspec.json.decode(await response.read())
        except TimeoutError:
            raise NoReply(f"{doing}: no reply in {self._timeout:g} s") from None
        except aiohttp.ClientConnectorError as error:
            raise failure(f"{doing}: {error}") from None
        except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
            raise failure(f"{doing}: not an http or https URL") from None
        except aiohttp.ClientError as error:
            raise NoReply(f"{doing}: {type(error).__name__}") from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise NoReply(f"{doing}: the reply is not JSON: {error}") from None

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()
