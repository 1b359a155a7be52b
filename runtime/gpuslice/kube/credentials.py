"""Where the API server is and who we are to it, from a kubeconfig or the pod's service account."""

import ssl
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Credentials:
    server: str
    tls: ssl.SSLContext
    server_name: str | None
    headers: dict[str, str]


def load_credentials(kubeconfig: Path | None) -> Credentials:
    """Blocks: it reads files and may run a credential plugin."""
    # The import is slow, and the device plugin must register before the kubelet admits pods.
    from kubernetes import client, config

    settings = client.Configuration()
    if kubeconfig is None:
        config.load_incluster_config(client_configuration=settings)
    else:
        config.load_kube_config(str(kubeconfig), client_configuration=settings, persist_config=False)
    tls = ssl.create_default_context(cafile=settings.ssl_ca_cert)
    # Python 3.13 turns on checks that the CAs of many older clusters fail and that kubectl does not make.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not settings.verify_ssl:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    if settings.cert_file:
        tls.load_cert_chain(settings.cert_file, settings.key_file)
    token = settings.get_api_key_with_prefix("BearerToken", alias="authorization")
    headers = {"Authorization": token.strip()} if token else {}
    return Credentials(settings.host.rstrip("/"), tls, settings.tls_server_name, headers)
