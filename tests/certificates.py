"""Self-signed certificates, each of which is its own authority."""

import subprocess

from tests.programs import require


def make_certificate(folder, name, host="IP:127.0.0.1"):
    """The paths of a new certificate and of its key."""
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = [require("openssl"), "req", "-x509", "-nodes", "-days", "2", "-newkey", "rsa:2048"]
    command += ["-subj", f"/CN={name}", "-addext", f"subjectAltName={host}"]
    subprocess.run([*command, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return certificate, key
