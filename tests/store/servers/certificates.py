"""An authority, and one certificate from it that serves both servers and clients."""

import subprocess

from tests.store.servers.nodes import HOST


class Certificates:
    def __init__(self, folder):
        def issue(name, *options):
            new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
            files = f"-subj /CN={name} -keyout {name}.key -out {name}.pem"
            subprocess.run([*new.split(), *files.split(), *options], cwd=folder, check=True, capture_output=True)
            return folder / f"{name}.pem", folder / f"{name}.key"

        self.authority, signer = issue("authority", "-addext", "keyUsage=keyCertSign")
        leaf = ["-addext", f"subjectAltName=IP:{HOST}", "-addext", "basicConstraints=CA:FALSE"]
        certificate, key = issue("node", "-CA", self.authority, "-CAkey", signer, *leaf)
        self.configuration = [
            f"tls-ca-cert-file {self.authority}",
            f"tls-cert-file {certificate}",
            f"tls-key-file {key}",
            "tls-replication yes",
            "tls-cluster yes",
        ]
        self.identity = f"ssl_certfile={certificate}&ssl_keyfile={key}"
        self.query = f"ssl_ca_certs={self.authority}&{self.identity}"
