"""How long mail to a healthy domain takes while many messages wait for one that hangs."""

import select
import socket
import time
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from . import dns, pepsi, report
from .loads import Load
from .measure import Setting, arrivals, round_folder, send, sink, submit
from .plan import Plan, say
from .processes import PATIENCE, BenchError, free_port, resident_bytes, wait_until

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


def table(plan: Plan) -> str:
    rows = []
    for engine in plan.engines:
        say(pepsi.title(engine))
        with round_folder() as folder:
            latencies = _measure(folder, plan, engine)
        rows += [(pepsi.title(engine), *_figures(each)) for each in latencies]
    return report.markdown(HEADINGS, rows)


def _measure(folder: Path, plan: Plan, engine: str) -> list[Latency]:
    """Probes first with an empty queue, and then behind the backlog."""
    load = replace(LOAD, messages=plan.size(LOAD.messages, quick=50))
    setting = Setting(load, folder, free_port(), free_port())
    with (
        sink(setting),
        pepsi.relay(plan.binary, engine, setting) as server,
        server.running() as process,
        # The kernel accepts connections here, and nobody ever greets them.
        socket.create_server((dns.HANGING_ADDRESS, setting.sink_port)) as hanging,
    ):

        def probe(waiting: int) -> Latency:
            seconds = [_time_one_message(setting) for _ in range(2 if plan.is_quick else PROBES)]
            wait_until(f"a queue of {waiting}", lambda: server.queue_length() == waiting)
            return Latency(waiting, seconds, resident_bytes(process.pid))

        alone = probe(0)
        send(setting)
        if not select.select([hanging], [], [], PATIENCE)[0]:
            raise BenchError("no delivery is hanging")
        return [alone, probe(load.messages)]


def _time_one_message(setting: Setting) -> float:
    """Writes to a new domain, so that neither its records nor a connection are at hand."""
    time.sleep(PAUSE_SECONDS)
    before = arrivals(setting)
    start = time.monotonic()
    submit(setting, f"bo@{before}.healthy.test", setting.load.size)
    wait_until("mail to a healthy domain", lambda: arrivals(setting) > before)
    return time.monotonic() - start


def _figures(latency: Latency) -> tuple[str, ...]:
    return (
        f"{latency.waiting:,}",
        report.milliseconds(median(latency.seconds)),
        report.milliseconds(max(latency.seconds)),
        report.megabytes(latency.resident_bytes),
    )
