"""Certificate authorities for tests."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID


class KeyPair(NamedTuple):
    certificate: Path
    key: Path


class Authority:
    def __init__(self, folder: Path, name: str) -> None:
        self._folder, self._name = folder, name
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.certificate = folder / f"{name}.crt"
        own = self._sign(_subject(name), self._key, x509.BasicConstraints(True, None))
        self.certificate.write_bytes(own)

    def issue(self, name: str, *groups: str) -> KeyPair:
        """Good for a client of that name, and for a server."""
        key, stem = (
            ec.generate_private_key(ec.SECP256R1()),
            f"{self._name}-{name}".replace(":", "-"),
        )
        pair = KeyPair(self._folder / f"{stem}.crt", self._folder / f"{stem}.key")
        names = x509.SubjectAlternativeName([x509.DNSName(name.replace(":", "-"))])
        pair.certificate.write_bytes(self._sign(_subject(name, *groups), key, names))
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        pair.key.write_bytes(key.private_bytes(*form, serialization.NoEncryption()))
        return pair

    def _sign(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, extension: x509.ExtensionType
    ) -> bytes:
        now, day = datetime.now(UTC), timedelta(days=1)
        builder = x509.CertificateBuilder(
            _subject(self._name),
            subject,
            key.public_key(),
            x509.random_serial_number(),
            now - day,
            now + day,
        ).add_extension(extension, critical=False)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def _subject(name: str, *groups: str) -> x509.Name:
    organisations = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    return x509.Name([*organisations, x509.NameAttribute(NameOID.COMMON_NAME, name)])
