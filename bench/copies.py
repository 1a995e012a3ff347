"""Fills a queue by SQL, many times as fast as mail could be sent."""

from .pepsi import Pepsi

# One insert must not keep a running server from SQLite's writer for long.
ROWS_PER_INSERT = 100_000

# Each table, its columns that hold ids, and which of its rows belong to queued mail.
TABLES = (
    ("body_chunk", ["body_id"], "body_id IN (SELECT body_id FROM workqueue)"),
    ("history", ["queue_id"], "queue_id IN (SELECT id FROM workqueue)"),
    ("held_mail", ["queue_id"], "TRUE"),
    ("workqueue", ["id", "body_id"], "TRUE"),
)


def multiply_queue(server: Pepsi, times: int) -> None:
    """Copies every row under new ids, with its body and its history."""
    step = int(server.sql("SELECT max(last) FROM counter"))
    server.sql(f"UPDATE counter SET last = {step * times}")
    per_insert = max(1, ROWS_PER_INSERT // int(server.sql("SELECT count(*) FROM workqueue")))
    for table, ids, which in TABLES:
        server.sql(f"CREATE TABLE originals AS SELECT * FROM {table} WHERE {which}")
        values = [f"{it} + i * {step}" if it in ids else it for it in server.columns(table)]
        for first in range(1, times, per_insert):
            server.sql(
                f"""INSERT INTO {table} {numbers(first, min(first + per_insert, times) - 1)}
                    SELECT {", ".join(values)} FROM n CROSS JOIN originals"""
            )
        server.sql("DROP TABLE originals")


def numbers(first: int, last: int) -> str:
    """The start of a query in which the table `n` has these numbers as `i`."""
    return (
        f"WITH RECURSIVE n (i) AS (SELECT {first} UNION ALL SELECT i + 1 FROM n WHERE i < {last})"
    )
