"""The SMTP clients that load the servers, and those that break off."""

import itertools
import smtplib
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial

from . import letters
from .daemon import PATIENCE
from .ledger import Ledger
from .letters import Letter

# Users send from MYNETWORKS, and strangers from the address that SPF vouches for.
USERS_ADDRESS, STRANGERS_ADDRESS = "127.0.0.3", "127.0.0.1"
STEPS = ("greeting", "ehlo", "mail", "rcpt", "data", "body", "dot")

CLIENTS = 6


class Clients:
    def __init__(self, ledger: Ledger, seed: int) -> None:
        self._ledger, self._seed = ledger, seed
        self.refusals = 0

    @contextmanager
    def sending(
        self, ports: Sequence[int], rate: float, limit: int | None = None
    ) -> Iterator[None]:
        """Tries up to `rate` messages a second, `limit` in all. Each client keeps to one port."""
        done, tries = threading.Event(), itertools.count()

        def keep_sending(port: int) -> None:
            while (limit is None or next(tries) < limit) and not done.wait(CLIENTS / rate):
                self.send(port, partial(letters.draw, self._seed))

        threads = [
            threading.Thread(target=keep_sending, args=[ports[n % len(ports)]], daemon=True)
            for n in range(CLIENTS)
        ]
        for thread in threads:
            thread.start()
        try:
            yield
            if limit is not None:
                for thread in threads:
                    thread.join()
        finally:
            done.set()
        for thread in threads:
            thread.join()

    def send(self, port: int, write: Callable[[int], Letter]) -> int | None:
        """Tries once, and returns the message's number if it was acknowledged."""
        letter = self._ledger.issue(write)
        with suppress(OSError), closing(_connect(port, letter)) as smtp:
            for step, (code, text) in _dialog(smtp, letter):
                if code >= 400:
                    self.refusals += 1
                    break
                if (step, code) == ("dot", 250):
                    self._ledger.acknowledge(letter, text)
                    return letter.number
        return None

    def break_off(self, port: int, last_step: str, *, stall: bool) -> int | None:
        """Goes no further than a step, and returns the message's number if it got that far."""
        letter = self._ledger.issue(lambda n: Letter(n, letters.ADA, ["ro@a.far.test"]))
        with suppress(smtplib.SMTPException), closing(_connect(port, letter)) as smtp:
            for step, (code, _) in _dialog(smtp, letter):
                if code >= 400:
                    return None
                if step == ("body" if last_step == "dot" else last_step):
                    break
            if last_step == "dot":
                smtp.send(b".\r\n")
            # Until the server hangs up.
            with suppress(ConnectionResetError):
                while stall and smtp.sock and smtp.sock.recv(512):
                    pass
            return letter.number
        return None


def _connect(port: int, letter: Letter) -> smtplib.SMTP:
    source = USERS_ADDRESS if letter.is_submitted else STRANGERS_ADDRESS
    smtp = smtplib.SMTP("127.0.0.1", port, "client.test", PATIENCE, (source, 0))
    if smtp.sock:
        smtp.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return smtp


def _dialog(smtp: smtplib.SMTP, letter: Letter) -> Iterator[tuple[str, tuple[int, bytes]]]:
    """Takes a step at a time, and yields it with its reply."""
    no_reply = (0, b"")
    yield "greeting", no_reply
    yield "ehlo", smtp.ehlo()
    yield "mail", smtp.mail(letter.sender)
    for recipient in letter.recipients:
        yield "rcpt", smtp.rcpt(recipient)
    yield "data", smtp.docmd("DATA")
    smtp.send(letter.on_the_wire())
    yield "body", no_reply
    yield "dot", smtp.docmd(".")
