"""What one large post to a large list costs, and how long other mail takes meanwhile."""

import re
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from . import pepsi, report
from .loads import KIB, Load
from .measure import Setting, arrivals, round_folder, sink, submit
from .plan import Plan, say
from .processes import BenchError, free_port, peak_resident_bytes, wait_until

LIST = "dev@example.org"
LOAD = Load("a post to a list", 10_000, size=1024 * KIB, signed=True, listed=True)
FOOTER = "To leave, write to dev-unsubscribe@example.org. Tschüß!"

PAUSE_SECONDS = 0.1
PATIENCE_SECONDS = 900
STORED = "SELECT COALESCE(SUM(LENGTH(data)), 0) FROM body_chunk"

HEADINGS = (
    *("server", "members", "seconds", "stored MiB", "peak MB"),
    *("other mail", "median ms", "slowest ms"),
)


@dataclass(frozen=True)
class FanOut:
    members: int
    seconds: float
    stored_bytes: int
    resident_bytes: int
    delays: list[float]


def table(plan: Plan) -> str:
    load = replace(LOAD, messages=plan.size(LOAD.messages, quick=3))
    rows = []
    for engine in plan.engines:
        say(pepsi.title(engine))
        with round_folder() as folder:
            fan_out = _measure(folder, plan.binary, engine, load)
        rows.append((pepsi.title(engine), *_figures(fan_out)))
    return report.markdown(HEADINGS, rows)


def _measure(folder: Path, binary: Path, engine: str, load: Load) -> FanOut:
    setting = Setting(load, folder, free_port(), free_port())
    members = [f"member{number}@sink.test" for number in range(load.messages)]
    # With -v the sink logs each command, and so each recipient.
    with (
        sink(setting, "-v"),
        pepsi.relay(binary, engine, setting) as server,
        server.running() as process,
    ):
        _make_list(server.command, folder / "members.txt", members)
        delays: list[float] = []
        stored, start = 0, time.monotonic()
        submit(setting, LIST, load.size)
        while not delays or arrivals(setting) < len(members) + len(delays):
            if time.monotonic() - start > PATIENCE_SECONDS:
                raise BenchError(f"waited {PATIENCE_SECONDS} s for every copy")
            stored = max(stored, int(server.sql(STORED)))
            delays.append(server.time_delivery(setting, f"other{len(delays)}@sink.test"))
            time.sleep(PAUSE_SECONDS)
        seconds = time.monotonic() - start
        _check_arrivals(setting, server, members, len(delays))
        return FanOut(len(members), seconds, stored, peak_resident_bytes(process.pid), delays)


def _make_list(command: Callable[..., str], roster: Path, members: list[str]) -> None:
    roster.write_text("\n".join(members))
    command("list", "create", LIST)
    command("list", "import", LIST, roster)
    for name, value in {"posting": "open", "subject_prefix": "[dev]", "footer": FOOTER}.items():
        command("list", "set", LIST, name, value)


def _check_arrivals(setting: Setting, server: pepsi.Pepsi, members: list[str], others: int) -> None:
    wait_until("an empty queue", lambda: server.queue_length() == 0)
    log = (setting.folder / "sink.log").read_text()
    copies = Counter(re.findall(r"RCPT TO:<([^>]+)>", log))
    if wrong := [member for member in members if copies[member] != 1]:
        raise BenchError(f"{len(wrong)} members did not get exactly one copy, such as {wrong[0]}")
    if (arrived := arrivals(setting)) != len(members) + others:
        raise BenchError(f"{len(members) + others} messages were due, but {arrived} arrived")


def _figures(fan_out: FanOut) -> tuple[str, ...]:
    return (
        f"{fan_out.members:,}",
        f"{fan_out.seconds:.1f}",
        f"{fan_out.stored_bytes / KIB**2:.2f}",
        report.megabytes(fan_out.resident_bytes),
        f"{len(fan_out.delays):,}",
        report.milliseconds(median(fan_out.delays)),
        report.milliseconds(max(fan_out.delays)),
    )
