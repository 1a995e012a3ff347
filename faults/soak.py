"""A cluster under steady load, with a fast clock, so that every retention comes into play."""

import sys
import time

from bench.processes import resident_bytes

from . import cluster
from .trial import DAY, Trial, require

SECONDS_PER_DAY = 1
MIB = 1 << 20
# Steady growth doubles a figure from the second quarter to the last.
MOST_GROWTH = 1.5
# Growth below these is noise.
SLACK_ROWS, SLACK_MIB = 300, 32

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
    samples: list[dict[str, int]] = []
    with trial.load():
        end = time.monotonic() + trial.sizes.soak_seconds
        while len(samples) < 4 or time.monotonic() < end:
            time.sleep(SECONDS_PER_DAY)
            trial.set_clock(len(samples) * DAY)
            # Held mail never expires, so its recipient has to keep up.
            trial.release_gated(trial.nodes[0].queue())
            trial.collect_maildirs()
            samples.append(_sample(trial, measure))

    quarter = len(samples) // 4
    compared = samples[quarter : 2 * quarter], samples[-quarter:]
    peaks = {name: [max(it[name] for it in part) for part in compared] for name in samples[0]}
    for name, (earlier, later) in sorted(peaks.items()):
        if later:
            print(f"  {name}: {earlier:,}, then {later:,}", file=sys.stderr)
    growing = [
        name
        for name, (earlier, later) in peaks.items()
        if later > MOST_GROWTH * earlier + (SLACK_MIB if "MiB" in name else SLACK_ROWS)
    ]
    require(not growing, f"still growing: {', '.join(growing)}")
    return f"{trial.sizes.soak_seconds} s as {len(samples)} days"


def _sample(trial: Trial, measure: str) -> dict[str, int]:
    rows = (line.split("|") for line in trial.sql(measure).splitlines())
    memory = max(resident_bytes(node.process.pid) for node in trial.nodes)
    return {"largest node MiB": memory // MIB, **{name: int(value) for name, value in rows}}
