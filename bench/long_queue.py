"""How a server with a very long queue starts, relays new mail, and answers its operator."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from statistics import median

from . import console, pepsi, report
from .copies import multiply_queue
from .loads import Load
from .measure import (
    Setting,
    arrivals,
    messages_per_second,
    round_folder,
    send,
    sink,
    submit,
)
from .plan import Plan, say
from .processes import BenchError, Process, free_port, peak_resident_bytes, wait_until

ROWS = 1_000_000
# So many come by SMTP, and the rest are copies.
ORIGINALS = 1_000
BODY_SIZE = 256
LOAD = Load("for a healthy domain", 10_000, recipient="bo@new.healthy.test", by_mx=True)

# Of every ten rows, three are pending, one is held, and six are deferred.
PENDING, HELD, DEFERRED = "pending.down.test", "held.down.test", "{}.down.test"
MIX = (*[PENDING] * 3, HELD, *[DEFERRED] * 6)

HEADINGS = (
    *("server", "rows", "start ms", "after SIGKILL ms", "messages/s", "range", "to empty"),
    *("peak MB", "first row ms", "stats ms", "metrics ms", "page ms"),
)


@dataclass
class Site:
    """A server with `rows` in its queue, and what has been measured of it."""

    server: pepsi.Pepsi
    setting: Setting
    console_port: int
    token: str
    rows: int
    starts: list[float] = field(default_factory=list)
    rates: list[float] = field(default_factory=list)
    looks: list[float] = field(default_factory=list)
    peak_bytes: int = 0


def table(plan: Plan) -> str:
    rows = []
    for engine in plan.engines:
        say(pepsi.title(engine))
        with _site(plan, engine, 0) as empty, _site(plan, engine, plan.size(ROWS, 200)) as full:
            _measure([empty, full], plan.rounds)
        rows += [(pepsi.title(engine), *_figures(site, empty)) for site in (empty, full)]
    return report.markdown(HEADINGS, rows)


@contextmanager
def _site(plan: Plan, engine: str, rows: int) -> Iterator[Site]:
    load = replace(LOAD, messages=LOAD.connections) if plan.is_quick else LOAD
    with round_folder() as folder:
        setting, console_port = Setting(load, folder, free_port(), free_port()), free_port()
        with pepsi.relay(plan.binary, engine, setting) as server:
            with server.config.open("a") as config:
                config.write(f"[{console.LISTENER}]\nLISTEN = 127.0.0.1:{console_port}\n")
            token = console.add_operator(server)
            rows = _fill(server, setting, rows) if rows else 0
            with sink(setting):
                yield Site(server, setting, console_port, token, rows)


def _fill(server: pepsi.Pepsi, setting: Setting, rows: int) -> int:
    """Gives the number of rows, which is rounded to a multiple of the originals."""
    start, originals = time.monotonic(), min(ORIGINALS, max(rows // 10, len(MIX)))
    with server.running():
        for number in range(originals):
            submit(setting, f"bo@{MIX[number % len(MIX)].format(number)}", BODY_SIZE)
        # The others share two lanes, which rest, and so may never be tried.
        untried = f"""SELECT count(*) FROM workqueue WHERE status <> 'paused'
                      AND lane NOT IN ('init/{PENDING}', 'init/{HELD}')"""
        wait_until("every deferral", lambda: server.sql(untried) == "0")
    server.command("queue", "hold", "--to", f"@{HELD}")
    server.sql("UPDATE workqueue SET timeout = timeout + 3600000 + id * 1000")
    server.command("queue", "retry", "--to", f"@{PENDING}", "--status", "paused")
    times = max(1, rows // originals)
    multiply_queue(server, times)
    # So the chores that read whole tables are due at the start.
    server.sql("DELETE FROM once")
    server.do_upkeep()
    say(f"  filled in {time.monotonic() - start:.0f} s")
    return originals * times


def _measure(sites: list[Site], rounds: int) -> None:
    """The servers take turns, so that a busy spell on the machine affects them alike."""
    with ExitStack() as stack:
        processes = [stack.enter_context(_timed_start(site)) for site in sites]
        for site in sites:
            messages_per_second(site.setting)  # To warm up.
        for site in sites * rounds:
            site.rates.append(messages_per_second(site.setting))
            say(f"  {site.rows:,} rows: {site.rates[-1]:,.0f} messages/s")
        for site, process in zip(sites, processes, strict=True):
            _wait_for_the_old_rows_alone(site)
            site.looks = [_seconds(look, site) for look in (_first_row, _stats, _metrics, _page)]
            site.peak_bytes = peak_resident_bytes(process.pid)
            _kill_under_load(site, process)
    for site in sites:
        with _timed_start(site):
            _wait_for_the_old_rows_alone(site)


@contextmanager
def _timed_start(site: Site) -> Iterator[Process]:
    start = time.monotonic()
    with site.server.running() as process:
        site.server.time_delivery(site.setting, f"first{len(site.starts)}@new.healthy.test")
        site.starts.append(time.monotonic() - start)
        say(f"  {site.rows:,} rows: started in {site.starts[-1]:.2f} s")
        yield process


def _kill_under_load(site: Site, process: Process) -> None:
    endless = replace(site.setting, load=replace(LOAD, messages=10**9))
    expected = arrivals(site.setting) + site.setting.load.messages // 10
    with ThreadPoolExecutor() as pool:
        # It fails once the server is gone.
        pool.submit(send, endless)
        try:
            wait_until("mail to flow", lambda: arrivals(site.setting) >= expected)
        finally:
            process.kill()


def _wait_for_the_old_rows_alone(site: Site) -> None:
    def is_settled() -> bool:
        # Counting is costly, and competes with the server.
        time.sleep(0.2)
        return int(site.server.sql("SELECT count(*) FROM workqueue")) == site.rows

    wait_until(f"a queue of {site.rows:,}", is_settled)


def _seconds(shows_queue: Callable[[Site], bool], site: Site) -> float:
    start = time.monotonic()
    if not shows_queue(site):
        raise BenchError(f"{shows_queue.__name__.strip('_')} does not show the queue as it is")
    return time.monotonic() - start


def _first_row(site: Site) -> bool:
    """As `pepsi queue list | head -1`, until the command has ended."""
    command = site.server.invocation("queue", "list", "--json")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as listing:
        line = listing.stdout.readline() if listing.stdout else b""
    return listing.returncode == 0 and bool(line) == bool(site.rows)


def _stats(site: Site) -> bool:
    lines = site.server.command("queue", "stats", "--json").splitlines()
    return sum(int(json.loads(line)["count"]) for line in lines) == site.rows


def _metrics(site: Site) -> bool:
    return "pepsi_accepted_total" in console.get(site.console_port, site.token, "/metrics")


def _page(site: Site) -> bool:
    page = json.loads(console.get(site.console_port, site.token, "/api/v1/queue"))
    return bool(page["messages"]) == bool(site.rows)


def _figures(site: Site, empty: Site) -> tuple[str, ...]:
    return (
        f"{site.rows:,}",
        *map(report.milliseconds, site.starts),
        f"{median(site.rates):,.0f}",
        report.span(site.rates),
        f"{median(site.rates) / median(empty.rates):.0%}",
        report.megabytes(site.peak_bytes),
        *map(report.milliseconds, site.looks),
    )
