"""How long mail to a healthy domain takes while many messages wait for one that hangs."""

import select
import smtplib
import socket
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from . import dns, report
from .loads import Load
from .measure import Contender, Setting, arrivals, round_folder, send, sink
from .processes import BenchError, free_port, resident_bytes, wait_until

LOAD = Load("for a domain that hangs", 50_000, recipient="bo@hanging.test", by_mx=True)

PROBES = 20
# Spreads the probes over several of the dispatcher's polls.
PAUSE_SECONDS = 0.23

HEADINGS = ("server", "waiting", "median ms", "slowest ms", "MB")


@dataclass(frozen=True)
class Latency:
    waiting: int
    seconds: list[float]
    resident_bytes: int


def table(contenders: Mapping[str, Contender], messages: int | None) -> str:
    load = replace(LOAD, messages=messages or LOAD.messages)
    rows = []
    for name, contender in contenders.items():
        with round_folder() as folder:
            rows += [(name, *_figures(each)) for each in _measure(folder, contender, load)]
    return report.markdown(HEADINGS, rows)


def _measure(folder: Path, contender: Contender, load: Load) -> list[Latency]:
    """Probes first with an empty queue, and then behind the backlog."""
    setting = Setting(load, folder, free_port(), free_port())
    with (
        sink(setting),
        contender(setting) as server,
        # The kernel accepts connections here, and nobody ever greets them.
        socket.create_server((dns.HANGING_ADDRESS, setting.sink_port)) as hanging,
    ):

        def probe(waiting: int) -> Latency:
            seconds = [_time_one_message(setting) for _ in range(PROBES)]
            wait_until(f"a queue of {waiting}", lambda: server.queue_length() == waiting)
            return Latency(waiting, seconds, resident_bytes(server.pids[0]))

        alone = probe(0)
        send(setting)
        if not select.select([hanging], [], [], 30)[0]:
            raise BenchError("no delivery is hanging")
        return [alone, probe(load.messages)]


def _time_one_message(setting: Setting) -> float:
    """Writes to a new domain, so that neither its records nor a connection are at hand."""
    time.sleep(PAUSE_SECONDS)
    before = arrivals(setting)
    message = "Subject: probe\r\n\r\n" + f"{'x' * 62}\r\n" * (setting.load.size // 64)
    start = time.monotonic()
    with smtplib.SMTP("127.0.0.1", setting.port, local_hostname="source.test") as client:
        client.sendmail("ada@example.org", f"bo@{before}.healthy.test", message)
    wait_until("mail to a healthy domain", lambda: arrivals(setting) > before)
    return time.monotonic() - start


def _figures(latency: Latency) -> tuple[str, ...]:
    return (
        f"{latency.waiting:,}",
        f"{median(latency.seconds) * 1e3:.0f}",
        f"{max(latency.seconds) * 1e3:.0f}",
        f"{latency.resident_bytes / 1e6:.1f}",
    )
