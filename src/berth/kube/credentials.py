"""Where the API server is, and how to prove who we are."""

import asyncio
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, urlsplit

from kubernetes_asyncio import client, config

_PLUGIN_SECONDS = 60


class CredentialsError(Exception):
    pass


@dataclass(frozen=True)
class Endpoint:
    url: SplitResult
    tls: ssl.SSLContext | None
    server_name: str
    proxy: SplitResult | None = field(repr=False)
    authorization: str = field(repr=False)


@dataclass(frozen=True)
class Credentials:
    """With neither field, those of the pod that berth runs in."""

    kubeconfig: str = ""
    master: str = ""

    async def load(self) -> Endpoint:
        """Reads them afresh, and runs the kubeconfig's exec plugin if it has one."""
        source = self.kubeconfig or self.master or "in-cluster credentials"
        if self.kubeconfig and not Path(self.kubeconfig).exists():
            raise CredentialsError(f"{source}: no such kubeconfig")
        loaded: Any = client.Configuration()
        loaded.host = ""  # Never fall through to the library's http://localhost.
        try:
            if self.kubeconfig:
                async with asyncio.timeout(_PLUGIN_SECONDS):
                    await config.load_kube_config(
                        self.kubeconfig, client_configuration=loaded, persist_config=False
                    )
            elif not self.master:
                config.load_incluster_config(client_configuration=loaded)
            return _endpoint(self.master or loaded.host, loaded)
        except TimeoutError:
            raise CredentialsError(f"{source}: its credential plugin gave no answer") from None
        except (config.ConfigException, OSError) as error:
            hint = "" if self.kubeconfig else "; outside a cluster, berth needs a kubeconfig"
            raise CredentialsError(f"{source}: {str(error).rstrip('.')}{hint}") from None
        except Exception as error:
            # A parser's own message may quote the file, and so a token.
            raise CredentialsError(f"{source}: not valid ({type(error).__name__})") from None


def _endpoint(server: str, loaded: Any) -> Endpoint:
    url = urlsplit(server if "://" in server else f"https://{server}")
    proxy = urlsplit(loaded.proxy) if loaded.proxy else None
    if not url.hostname or url.scheme not in ("http", "https") or url.port == 0:
        raise config.ConfigException("it names no http or https server")
    if proxy is not None and proxy.scheme != "http":
        raise config.ConfigException("proxy-url: only http:// proxies are supported")
    tls = None
    if url.scheme == "https":
        tls = ssl.create_default_context(cafile=loaded.ssl_ca_cert)
        # Python 3.13 turns this on, and it refuses the certificates of many older clusters.
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not loaded.verify_ssl:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        if loaded.cert_file:
            tls.load_cert_chain(loaded.cert_file, loaded.key_file)
    authorization = " ".join(loaded.api_key.get("BearerToken", "").split())
    return Endpoint(url, tls, loaded.tls_server_name or url.hostname, proxy, authorization)
