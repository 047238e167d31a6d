"""A certificate authority for the test hosts."""

import datetime
import ssl
import tempfile
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from . import seal

_PEM = serialization.Encoding.PEM


class Authority:
    def __init__(self, title: str = "Test world CA") -> None:
        self._directory = Path(tempfile.mkdtemp(dir=seal.STATE))
        self._directory.chmod(0o755)
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._title = title
        usage = x509.KeyUsage(True, False, False, False, False, key_cert_sign=True, crl_sign=True,
                              encipher_only=False, decipher_only=False)
        self.path = self._directory / "ca.pem"
        self.path.write_bytes(self._sign(title, self._key, 30, x509.BasicConstraints(True, None), usage))

    def with_key(self) -> bytes:
        """The CA's certificate and its key, for a program that issues certificates itself."""
        key = self._key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        return self.path.read_bytes() + key

    def issue(self, *names: str, days: int = 30) -> Path:
        """A file with a certificate and its key. With negative `days` it has expired."""
        key = ec.generate_private_key(ec.SECP256R1())
        path = self._directory / f"{x509.random_serial_number():x}.pem"
        path.write_bytes(
            self._sign(names[0][:64], key, days, x509.SubjectAlternativeName([x509.DNSName(name) for name in names]),
                       x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]))
            + key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        return path

    def server_context(self, *names: str) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.issue(*names))
        return context

    def _sign(self, subject: str, key: ec.EllipticCurvePrivateKey, days: int, *extensions: x509.ExtensionType) -> bytes:
        def named(text: str) -> x509.Name:
            return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])

        now = datetime.datetime.now(datetime.timezone.utc)
        builder = x509.CertificateBuilder(
            named(self._title), named(subject), key.public_key(), x509.random_serial_number(),
        ).not_valid_before(now - datetime.timedelta(days=60)).not_valid_after(now + datetime.timedelta(days=days))
        for extension in (*extensions, x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
                          x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())):
            builder = builder.add_extension(extension, isinstance(extension, (x509.BasicConstraints, x509.KeyUsage)))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)
