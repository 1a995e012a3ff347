"""How fast a known sender's mail flows while the whitelist is huge and much mail is held."""

import smtplib
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from . import pepsi, report
from .copies import ROWS_PER_INSERT, multiply_queue, numbers
from .loads import Load
from .measure import Setting, messages_per_second, round_folder, sink
from .plan import Plan, say
from .processes import cpu_seconds, free_port, resident_bytes, wait_until

HELD = 100_000
ROWS_PER_HELD = 10
HELD_PER_SENT = 10
SENT_PER_STRANGER = 10
HELD_PER_TIMED = 10
OWNERS = 1_000

LOAD = Load(
    "from a whitelisted sender",
    HELD // HELD_PER_TIMED,
    sender="friend@known.vouched.test",
    recipient="owner0@example.org",
    gated=True,
)

HEADINGS = ("server", "whitelist rows", "held", "messages/s", "range", "to empty", "CPU ms", "MB")

Sql = Callable[[str], str]


@dataclass(frozen=True)
class Flow:
    rows: int
    held: int
    rates: list[float]
    cpu_seconds_per_message: float
    resident_bytes: int


def table(plan: Plan) -> str:
    rows = []
    for engine in plan.engines:
        say(pepsi.title(engine))
        with round_folder() as folder:
            flows = _measure(folder, plan, engine)
        rows += [(pepsi.title(engine), *_figures(flow, flows[0])) for flow in flows]
    return report.markdown(HEADINGS, rows)


def _measure(folder: Path, plan: Plan, engine: str) -> list[Flow]:
    """First with the sender's row alone, and then with full tables."""
    held, rounds = plan.size(HELD, quick=200), plan.rounds
    load = replace(LOAD, messages=max(held // HELD_PER_TIMED, LOAD.connections))
    setting = Setting(load, folder, free_port(), free_port())
    with (
        sink(setting),
        pepsi.relay(plan.binary, engine, setting) as server,
        server.running() as process,
    ):
        sql, pids = server.sql, pepsi.with_database(server, process)

        def flow(waiting: int) -> Flow:
            _wait_until_held(sql, waiting)
            messages_per_second(setting)  # To warm up.
            cpu_before = cpu_seconds(pids)
            rates = [messages_per_second(setting) for _ in range(rounds)]
            cpu = (cpu_seconds(pids) - cpu_before) / (rounds * load.messages)
            _wait_until_held(sql, waiting)
            rows = int(sql("SELECT count(*) FROM whitelist"))
            say(f"  {waiting:,} held: {median(rates):,.0f} messages/s")
            return Flow(rows, waiting, rates, cpu, resident_bytes(process.pid))

        _insert(sql, f"SELECT '{load.recipient}' AS list, '{load.sender}' AS sender")
        empty = flow(0)
        start = time.monotonic()
        sent = -(-held // HELD_PER_SENT)
        _send_strangers_mail(setting, sent)
        _wait_until_held(sql, sent)
        multiply_queue(server, HELD_PER_SENT)
        _fill_whitelist(sql, held * ROWS_PER_HELD)
        server.do_upkeep()
        say(f"  filled in {time.monotonic() - start:.0f} s")
        return [empty, flow(sent * HELD_PER_SENT)]


def _send_strangers_mail(setting: Setting, count: int) -> None:
    """smtp-source has only one sender, and each stranger is to have a challenge of their own."""
    connections = setting.load.connections
    body = f"{'x' * 62}\r\n" * (setting.load.size // 64)

    def send_share(share: int) -> None:
        with smtplib.SMTP("127.0.0.1", setting.port, local_hostname="source.test") as client:
            for number in range(count):
                stranger = number // SENT_PER_STRANGER
                if stranger % connections == share:
                    sender = f"stranger{stranger}@unknown.vouched.test"
                    to = f"owner{stranger % OWNERS}@example.org"
                    message = f"From: {sender}\r\nTo: {to}\r\nSubject: held\r\n\r\n{body}"
                    client.sendmail(sender, to, message.encode())

    with ThreadPoolExecutor(connections) as pool:
        list(pool.map(send_share, range(connections)))


def _wait_until_held(sql: Sql, count: int) -> None:
    """Until the queue has just so many rows, all waiting for their senders to confirm."""
    waits = "stage = 'confirm' AND status = 'paused' AND wait_key IS NOT NULL"
    census = f"SELECT count(*) || ' ' || count(*) FILTER (WHERE {waits}) FROM workqueue"

    def is_settled() -> bool:
        # Counting is costly, and competes with the server.
        time.sleep(0.5)
        return sql(census) == f"{count} {count}"

    wait_until(f"{count:,} held messages and no others", is_settled)


def _fill_whitelist(sql: Sql, rows: int) -> None:
    """The timed sender's row is the first."""
    for first in range(1, rows, ROWS_PER_INSERT):
        last = min(first + ROWS_PER_INSERT, rows) - 1
        _insert(
            sql,
            f"""{numbers(first, last)}
                SELECT 'owner' || (i % {OWNERS}) || '@example.org' AS list,
                       CASE WHEN i % 101 = 0 THEN '@*.' ELSE 'friend@' END
                           || i || '.vouched.test' AS sender
                FROM n""",
        )


def _insert(sql: Sql, lists_and_senders: str) -> None:
    """The rows that `pepsi whitelist add` would make."""
    sql(
        f"""INSERT INTO whitelist
            SELECT list, sender, '', '', 0, 0, 0, 'operator', 0, list || ' ' || sender
            FROM ({lists_and_senders}) AS new"""
    )


def _figures(flow: Flow, empty: Flow) -> tuple[str, ...]:
    return (
        f"{flow.rows:,}",
        f"{flow.held:,}",
        f"{median(flow.rates):,.0f}",
        report.span(flow.rates),
        f"{median(flow.rates) / median(empty.rates):.0%}",
        f"{flow.cpu_seconds_per_message * 1e3:.2f}",
        report.megabytes(flow.resident_bytes),
    )
