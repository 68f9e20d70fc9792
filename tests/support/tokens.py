"""Tokens, as a cloud hands them out: the password of a real ACL user, which changes, and a provider that reads it."""

import os
import threading
from pathlib import Path

from redis.credentials import StreamingCredentialProvider

USER = "depute"


class FromFile(StreamingCredentialProvider):
    def __init__(self):
        self.lock = threading.Lock()

    def get_credentials(self):
        with self.lock:
            token = Path(os.environ["TOKEN_FILE"]).read_text()
        if token.endswith("outage"):
            raise RuntimeError(f"the identity service is down: {token}")
        return USER, token

    def on_next(self, callback):
        raise AssertionError("the one listener's place belongs to the user's own client")

    on_error = on_next

    def is_streaming(self):
        return True


class Issuer:
    def __init__(self, folder, monkeypatch, secret):
        self._file, self._secret, self.clients = folder / "token", secret, []
        monkeypatch.setenv("TOKEN_FILE", str(self._file))

    def guard(self, *clients):
        """Makes the user on those servers, with a first token."""
        self.clients += clients
        self.rotate()

    def rotate(self):
        """Issues a new token, and ends the old one and every connection that logged in with it."""
        token = f"{self._secret}-{os.urandom(4).hex()}"
        for client in self.clients:
            client.execute_command("ACL", "SETUSER", USER, "on", "~*", "&*", "+@all", f">{token}")
        self.publish(token)
        for client in self.clients:
            client.execute_command("ACL", "SETUSER", USER, "resetpass", f">{token}")
        self.disconnect()

    def disconnect(self):
        for client in self.clients:
            client.execute_command("CLIENT", "KILL", "USER", USER)

    def publish(self, token):
        draft = self._file.with_suffix(".new")
        draft.write_text(token)
        draft.replace(self._file)
