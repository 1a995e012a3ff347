"""A cluster under steady load, with a fast clock, so that every retention comes into play."""

import sys
import time

from bench.processes import cpu_seconds, resident_bytes

from . import cluster
from .trial import DAY, Trial, require

# The clock passes these days however long the soak is, in a jump for each step. Retentions reach
# 30 days, so all tables are full before the second quarter.
DAYS = 360
STEP_SECONDS, RATE = 5, 10
# The next step waits for a longer backlog, so that a slow machine does not look like a leak.
BACKLOG = 20
MIB = 1 << 20
# Steady growth doubles a figure from the second quarter to the last.
MOST_GROWTH = 1.5
# Growth below these is noise.
SLACK_ROWS, SLACK_MIB = 150, 32
# It learns each new correspondent, up to 10,000 for a user, which no soak reaches.
MAY_GROW = "whitelist"

COUNT_ROWS = """
    SELECT string_agg(format('SELECT %L, COUNT(*) FROM %I', tablename, tablename), ' UNION ALL ')
    FROM pg_tables WHERE schemaname = 'pepsi'"""
SIZES = """
    SELECT 'database MiB', pg_database_size('postgres') >> 20
    UNION ALL SELECT 'WAL MiB', SUM(size)::bigint >> 20 FROM pg_ls_waldir()"""


def soak(trial: Trial) -> str:
    # The database's own upkeep runs on the real clock, so it is hurried too.
    for name, value in {"max_wal_size": "64MB", "autovacuum_naptime": "2s"}.items():
        trial.database.configure(name, value)
    cluster.start(trial, {"pepsi-dispatch.HISTORY_RETENTION": "7d"})
    trial.allows_duplicates = False
    measure = f"{trial.sql(COUNT_ROWS)} UNION ALL {SIZES}"
    steps, start = max(4, trial.sizes.soak_seconds // STEP_SECONDS), time.monotonic()
    samples: list[dict[str, int]] = []
    for step in range(1, steps + 1):
        _take_step(trial, DAYS * DAY * step // steps)
        samples.append(_sample(trial, measure))
    seconds = time.monotonic() - start
    pids = [it.process.pid for it in (*trial.nodes, trial.database)]
    print(f"  Pepsi and PostgreSQL: {cpu_seconds(pids) / seconds:.0%} of a core", file=sys.stderr)

    quarter = len(samples) // 4
    compared = samples[quarter : 2 * quarter], samples[-quarter:]
    peaks = {name: [max(it[name] for it in part) for part in compared] for name in samples[0]}
    for name, (earlier, later) in sorted(peaks.items()):
        if later:
            print(f"  {name}: {earlier:,}, then {later:,}", file=sys.stderr)
    growing = [
        name
        for name, (earlier, later) in peaks.items()
        if name != MAY_GROW
        and later > MOST_GROWTH * earlier + (SLACK_MIB if "MiB" in name else SLACK_ROWS)
    ]
    require(not growing, f"still growing: {', '.join(growing)}")
    return f"{DAYS} days in {seconds:,.0f} s"


def _take_step(trial: Trial, clock_offset: int) -> None:
    """Each step has as many messages, whatever time they take."""
    with trial.clients.sending([node.port for node in trial.nodes], RATE, RATE * STEP_SECONDS):
        trial.set_clock(clock_offset)
        # Held mail never expires, so its recipient has to keep up.
        trial.release_gated(trial.nodes[0].queue())
        trial.collect_maildirs()
    trial.catch_up(BACKLOG)


def _sample(trial: Trial, measure: str) -> dict[str, int]:
    rows = (line.split("|") for line in trial.sql(measure).splitlines())
    memory = max(resident_bytes(node.process.pid) for node in trial.nodes)
    return {"largest node MiB": memory // MIB, **{name: int(value) for name, value in rows}}
