"""A server process that can be killed and started again on the same port."""

import errno
import random
import signal
import socket
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from bench.processes import Process, running

# Only a failure takes this long, even on a starved machine.
PATIENCE = 300

# More than any one trial needs.
_reservations: deque[socket.socket] = deque(maxlen=64)


def steady_port() -> int:
    """A port that stays ours while its server is down: it is bound, but not listening."""
    reservation = socket.socket()
    while True:
        # Below the ports that the kernel gives to clients, since the name server needs UDP too.
        port = random.randrange(20_000, 32_000)
        try:
            reservation.bind(("127.0.0.1", port))
            break
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
    # Set only now, or the bind would have shared another run's reservation.
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    _reservations.append(reservation)
    return port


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
