"""The cluster's certificate authority, kept in a directory, and the kubeconfigs that it signs."""

import base64
import datetime
import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from tests.lab.shell import write

PEM = serialization.Encoding.PEM
YEAR = 365 * 86400
SIGNING_ONLY = x509.KeyUsage(
    digital_signature=True,
    key_cert_sign=True,
    crl_sign=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    encipher_only=False,
    decipher_only=False,
)


@dataclass(frozen=True)
class Credential:
    certificate: bytes
    key: bytes

    def save(self, directory: Path, name: str) -> None:
        write(directory / f"{name}.crt", self.certificate)
        write(directory / f"{name}.key", self.key, 0o600)


@dataclass(frozen=True)
class Authority:
    directory: Path

    @classmethod
    def create(cls, directory: Path) -> "Authority":
        key = ec.generate_private_key(ec.SECP256R1())
        name = _name("gpuslice-lab", ())
        certificate = (
            _start_certificate(name, name, key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
            .add_extension(SIGNING_ONLY, critical=True)
            .sign(key, hashes.SHA256())
        )
        _credential(certificate, key).save(directory, "ca")
        return cls(directory)

    @property
    def certificate(self) -> Path:
        return self.directory / "ca.crt"

    def issue(
        self, user: str, groups: Sequence[str] = (), hosts: Sequence[str] = (), seconds: int = YEAR
    ) -> Credential:
        """Sign a client certificate, which is also a server's if `hosts` gives names or addresses."""
        issuer = x509.load_pem_x509_certificate(self.certificate.read_bytes())
        issuer_key = serialization.load_pem_private_key((self.directory / "ca.key").read_bytes(), None)
        assert isinstance(issuer_key, ec.EllipticCurvePrivateKey)
        key = ec.generate_private_key(ec.SECP256R1())
        usages = [ExtendedKeyUsageOID.CLIENT_AUTH, *([ExtendedKeyUsageOID.SERVER_AUTH] if hosts else [])]
        builder = (
            _start_certificate(_name(user, groups), issuer.subject, key, seconds)
            .add_extension(x509.ExtendedKeyUsage(usages), critical=False)
            .add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), critical=False
            )
        )
        if hosts:
            builder = builder.add_extension(x509.SubjectAlternativeName(map(_host, hosts)), critical=False)
        return _credential(builder.sign(issuer_key, hashes.SHA256()), key)

    def write_kubeconfig(
        self, path: Path, server: str, user: str, groups: Sequence[str] = (), seconds: int = YEAR
    ) -> Path:
        credential = self.issue(user, groups, seconds=seconds)
        cluster = {"server": server, "certificate-authority-data": _base64(self.certificate.read_bytes())}
        login = {
            "client-certificate-data": _base64(credential.certificate),
            "client-key-data": _base64(credential.key),
        }
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": user, "user": login}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": user}}],
            "current-context": "lab",
        }
        return write(path, yaml.safe_dump(kubeconfig), 0o600)


def _start_certificate(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, seconds: int = YEAR
) -> x509.CertificateBuilder:
    now = datetime.datetime.now(datetime.timezone.utc)
    return x509.CertificateBuilder(
        issuer_name=issuer,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - datetime.timedelta(hours=1),
        not_valid_after=now + datetime.timedelta(seconds=seconds),
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _name(user: str, groups: Sequence[str]) -> x509.Name:
    organisations = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    return x509.Name([*organisations, x509.NameAttribute(NameOID.COMMON_NAME, user)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _credential(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> Credential:
    key_format = serialization.PrivateFormat.TraditionalOpenSSL
    return Credential(
        certificate.public_bytes(PEM), key.private_bytes(PEM, key_format, serialization.NoEncryption())
    )


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
