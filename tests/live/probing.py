"""A client for a scheduler's secure port."""

import gzip
import http.client
import os
import socket
import ssl
from contextlib import closing

from prometheus_client.parser import text_string_to_metric_families

from testbed.plane import free_port

# Where the tests run in a pod, a secure port would otherwise turn to that pod's own cluster.
os.environ.pop("KUBERNETES_SERVICE_HOST", None)


class Port:
    def __init__(self):
        self.number = free_port()
        self.flags = "--bind-address=127.0.0.1", f"--secure-port={self.number}"

    def connect(self, pair=None, name=None, context=None, **options):
        context = context or unverified()
        if pair:
            context.load_cert_chain(*pair)
        plain = socket.create_connection(("127.0.0.1", self.number), 30)
        return context.wrap_socket(plain, server_hostname=name, **options)

    def ask(self, path, token=None, pair=None, method="GET", headers=(), over=None):
        """Gives the status, the type of the content, and the text."""
        headers = dict(headers) | ({"Authorization": f"Bearer {token}"} if token else {})
        with closing(http.client.HTTPConnection("127.0.0.1")) as client:
            client.sock = over or self.connect(pair)
            client.request(method, path, headers=headers | {"Accept-Encoding": "gzip"})
            reply = client.getresponse()
            body = reply.read()
        body = gzip.decompress(body) if reply.getheader("Content-Encoding") else body
        return reply.status, reply.getheader("Content-Type").partition(";")[0], body.decode()

    def status(self, path, **options):
        """None if there is no reply."""
        try:
            return self.ask(path, **options)[0]
        except OSError:
            return None

    def samples(self, path, **options):
        families = text_string_to_metric_families(self.ask(path, **options)[2])
        return {
            (each.name, *(value for _, value in sorted(each.labels.items()))): each.value
            for family in families
            for each in family.samples
        }


def unverified():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def delegating(plane):
    return [
        f"--{step}-kubeconfig={plane.kubeconfig()}" for step in ("authentication", "authorization")
    ]
