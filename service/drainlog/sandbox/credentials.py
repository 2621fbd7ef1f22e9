"""The control plane's certificates, tokens and kubeconfig files."""

import json
import secrets
from pathlib import Path

import trustme

from drainlog.sandbox.ports import LOOPBACK

SERVER_NAME = "sandbox.test"
MASTERS = ("admin", "drainlog", "kubelet", "kube-controller-manager", "kube-scheduler")
LIMITED = "limited"  # in no group: it may do only what a role binding gives it


def write_credentials(root: Path, url: str) -> dict[str, str]:
    """Write the certificates, tokens and kubeconfig files, and return each user's bearer token."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(root / "ca.crt")
    certificate = authority.issue_cert(LOOPBACK, SERVER_NAME)
    certificate.cert_chain_pems[0].write_to_path(root / "tls.crt")
    certificate.private_key_pem.write_to_path(root / "tls.key")

    tokens = {user: secrets.token_hex(16) for user in (*MASTERS, LIMITED)}
    rows = (f"{token},{user},{user}{',system:masters' if user in MASTERS else ''}\n" for user, token in tokens.items())
    (root / "tokens.csv").write_text("".join(rows))
    for user, token in tokens.items():
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "clusters": [{"name": "sandbox", "cluster": {"server": url, "certificate-authority": f"{root}/ca.crt"}}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": user}}],
        }
        (root / f"{user}.kubeconfig").write_text(json.dumps(config))
    return tokens
