"""Ansible module: the certificate authority that the API server trusts our webhook by."""

from __future__ import annotations

import base64
import datetime
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.commands import finish
from ..module_utils.kube import CLUSTER_OPTIONS, Cluster, Resource

DOCUMENTATION = """
module: webhook_authority
short_description: Create the webhook's certificate authority once
description: Returns its certificate. The key goes straight into a Secret and never reaches Ansible.
extends_documentation_fragment: gpuslice.cluster.cluster
"""

SECRET = "gpuslice-webhook-ca"
LIFETIME = datetime.timedelta(days=20 * 365)
CLOCK_SKEW = datetime.timedelta(days=1)


def ensure(module: Any) -> dict[str, Any]:
    cluster = Cluster(module.params["kubeconfig"], module.params["context"])
    secrets = f"/api/v1/namespaces/{module.params['namespace']}/secrets"
    existing = cluster.find(f"{secrets}/{SECRET}")
    secret = existing or new_secret()
    if not existing and not module.check_mode:
        cluster.call("POST", secrets, secret)
    return {"changed": not existing, "certificate": base64.b64decode(secret["data"]["tls.crt"]).decode()}


def new_secret() -> Resource:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, SECRET)])
    now = datetime.datetime.now(datetime.timezone.utc)
    signs_certificates = x509.KeyUsage(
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
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - CLOCK_SKEW)
        .not_valid_after(now + LIFETIME)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    files = {
        "tls.crt": certificate.public_bytes(Encoding.PEM),
        "tls.key": key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
    }
    return {
        "metadata": {"name": SECRET, "labels": {"app.kubernetes.io/part-of": "gpuslice"}},
        "type": "kubernetes.io/tls",
        "data": {file: base64.b64encode(content).decode() for file, content in files.items()},
    }


def main() -> None:
    finish(AnsibleModule(CLUSTER_OPTIONS, supports_check_mode=True), ensure)


if __name__ == "__main__":
    main()
