"""One job at a time in an output folder, on any storage that lists a file once it is written.

A job writes its claim and then lists the claims; if another is alive it withdraws and tries again. A claim
is alive while its heartbeat changes. The waiter times that on its own clock, so clocks need not agree.
"""

import json
import logging
import os
import random
import socket
import threading
import time
import uuid
from contextlib import suppress
from typing import Any, Self

import psutil
from upath import UPath

from recall_spark.config.settings import Lock
from recall_spark.errors import RecallError
from recall_spark.storage import children, read_json, remove, write_atomically

log = logging.getLogger(__name__)

BEATS_PER_EXPIRY = 12


class Lease:
    def __init__(self, folder: UPath, settings: Lock) -> None:
        self._settings, self._folder = settings, folder
        self.claim = folder / f"{uuid.uuid4().hex}.claim"
        self.has_waited = False
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)
        self._last_change: dict[str, tuple[dict[str, Any], float]] = {}

    def __enter__(self) -> Self:
        deadline = time.monotonic() + 60 * self._settings.wait_minutes
        while holder := self._holder() or self._try_to_claim():
            who = f"process {holder['process']} on {holder['host']}"
            if time.monotonic() >= deadline:
                raise RecallError(f"another job ({who}) is using {self._folder.parent}; lock.wait_minutes has passed")
            if not self.has_waited:
                log.info("waiting for another job (%s) to finish with this output", who)
                self.has_waited = True
            time.sleep(random.uniform(0.2, 1))
        self._heart.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._heart.join()
        remove(self.claim)

    def confirm(self) -> None:
        """Call before each step that others can see: a job that stalled may have been taken for dead."""
        if not self.claim.exists():
            raise RecallError("this job stalled, and another has taken over its output folder")

    def _try_to_claim(self) -> dict[str, Any] | None:
        try:
            self._write()
        except OSError as error:
            raise RecallError(f"cannot write to the output {self._folder.parent}: {error}") from error
        if holder := self._holder():
            remove(self.claim)
        return holder

    def _write(self) -> None:
        claim = {**_machine(), "process": os.getpid(), "heartbeat": uuid.uuid4().hex}
        write_atomically(self.claim, json.dumps(claim).encode())

    def _beat(self) -> None:
        while not self._released.wait(self._settings.expiry_seconds / BEATS_PER_EXPIRY):
            with suppress(Exception):  # Each storage has its own errors, and the next beat may get through.
                if not self.claim.exists():
                    return
                self._write()

    def _holder(self) -> dict[str, Any] | None:
        """Another job's living claim. Dead ones are cleared away."""
        for path in children(self._folder):
            if path.suffix == ".claim" and path.name != self.claim.name:
                with suppress(FileNotFoundError):
                    claim = read_json(path)
                    if self._is_alive(path.name, claim):
                        return claim
                    remove(path)
        return None

    def _is_alive(self, name: str, claim: dict[str, Any]) -> bool:
        if _machine().items() <= claim.items() and not _is_running(claim["process"]):
            return False
        if name not in self._last_change or self._last_change[name][0] != claim:
            self._last_change[name] = claim, time.monotonic()
        return time.monotonic() - self._last_change[name][1] < self._settings.expiry_seconds


def _machine() -> dict[str, Any]:
    """Containers may share a host name without sharing process numbers."""
    namespace = "/proc/self/ns/pid"
    return {"host": socket.gethostname(), "namespace": os.readlink(namespace) if os.path.exists(namespace) else ""}


def _is_running(process: int) -> bool:
    try:
        return psutil.Process(process).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
