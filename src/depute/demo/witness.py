"""The demo's own log of what really ran. It sits in Redis apart from Depute's keys, so it can contradict them."""

import os
import time
from typing import Literal

from pydantic import BaseModel
from redis import Redis

What = Literal["began", "finished", "halfway"]
_LOG, _KILLED = "demo:log", "demo:killed"


class Sighting(BaseModel):
    package: str
    step: int
    what: What
    pid: int


class Witness:
    def __init__(self) -> None:
        self._redis = Redis.from_url(os.environ["DEPUTE_REDIS_URL"])

    def saw(self, package: str, step: int, what: What) -> None:
        self._redis.rpush(_LOG, Sighting(package=package, step=step, what=what, pid=os.getpid()).model_dump_json())

    def sightings(self) -> list[Sighting]:
        return [Sighting.model_validate_json(line) for line in self._redis.lrange(_LOG, 0, -1)]

    def announce_kill(self) -> None:
        self._redis.set(_KILLED, 1)

    def await_kill(self) -> None:
        while not self._redis.exists(_KILLED):
            time.sleep(0.05)
