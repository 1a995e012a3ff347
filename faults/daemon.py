"""A server process that can be killed and started again on the same port."""

import random
import signal
import socket
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from bench.processes import Process, running, wait_until

# Below the ports that the kernel gives to clients, which could take one during a restart.
_unused_ports = iter(random.sample(range(20_000, 32_000), 12_000))


def steady_port() -> int:
    return next(filter(_is_free, _unused_ports))


def _is_free(port: int) -> bool:
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


class Daemon:
    """Runs from `launch` until `kill` or the end of its block, and never outlives us."""

    process: Process

    def __init__(self, log: Path, fatal: signal.Signals) -> None:
        self.port = steady_port()
        self.log = log
        self._fatal = fatal
        self._run = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def launch(self, command: Sequence[str | Path], privileges: Sequence[str] = ()) -> None:
        self.kill()
        # A child that was being started shares the dead server's socket until its exec.
        wait_until(f"port {self.port} to be free", lambda: _is_free(self.port))
        guard = ["setpriv", *privileges, "--pdeathsig", self._fatal.name.removeprefix("SIG")]
        self.process = self._run.enter_context(running([*guard, *command], self.log))
        self._run.callback(self.process.wait)
        self._run.callback(self.process.send_signal, self._fatal)

    def kill(self) -> None:
        self._run.close()

    def is_running(self) -> bool:
        return self.process.poll() is None

    def logged(self, text: str) -> int:
        return self.log.read_text(errors="replace").count(text)
