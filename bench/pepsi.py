"""Pepsi as a relay, with its defaults, on either engine."""

import json
import os
import sqlite3
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from . import dns, encryption, signing
from .measure import Server, Setting
from .processes import BenchError, output_of, resident_bytes, running, wait_for_greeting

ENGINES = {"sqlite": "SQLite", "postgres": "PostgreSQL"}
UPKEEP = {"sqlite": ("ANALYZE",), "postgres": ("VACUUM ANALYZE", "CHECKPOINT")}

BY_SMARTHOST = "PROGRAM = relay-to-smarthost\nHOST = 127.0.0.1\nTLS = none"
BY_MX = "PROGRAM = relay-to-internet"


def build() -> Path:
    """Makes a release build, and returns the program."""
    command = ["cargo", "build", "--release", "--locked", "--bin", "pepsi"]
    if subprocess.run(command, check=False).returncode != 0:
        raise BenchError("the build failed")
    metadata = json.loads(output_of("cargo", "metadata", "--no-deps", "--format-version=1"))
    return Path(metadata["target_directory"], "release", "pepsi")


@contextmanager
def serve(binary: Path, engine: str, setting: Setting) -> Iterator[Server]:
    with ExitStack() as stack:
        database, pids = "", []
        sql = partial(_ask_sqlite, setting.folder / "data")
        if engine == "postgres":
            url = stack.enter_context(_fresh_database())
            database, sql = f"DATABASE = {url}", partial(_ask_postgres, url)
            pids.append(int(os.environ["PEPSI_BENCH_POSTGRES_PID"]))
        config = setting.folder / "pepsi.conf"
        name_server = stack.enter_context(dns.serve(setting.folder))
        config.write_text(_config(setting, database, name_server))

        if setting.load.encrypted:
            encryption.make_keys(binary, config, setting)

        pepsi = (binary, "-c", config)
        process = stack.enter_context(running([*pepsi, "serve"], setting.folder / "pepsi.log"))
        wait_for_greeting(process, setting.port)
        if setting.load.encrypted:
            stack.enter_context(encryption.watched(binary, config, setting))
        yield Server(
            pids=[process.pid, *pids],
            queue_length=lambda: output_of(*pepsi, "queue", "list", "--json").count("\n"),
            idle_bytes=resident_bytes(process.pid),
            sql=sql,
            upkeep=UPKEEP[engine],
            command=partial(output_of, *pepsi),
        )


def _ask_sqlite(data_dir: Path, statement: str) -> str:
    with closing(sqlite3.connect(data_dir / "pepsi.sqlite", timeout=60)) as database, database:
        row = database.execute(statement).fetchone()
    return str(row[0]) if row else ""


def _ask_postgres(url: str, statement: str) -> str:
    return output_of("psql", "-XAqt", url, "-c", "SET search_path = pepsi", "-c", statement).strip()


@contextmanager
def _fresh_database() -> Iterator[str]:
    cluster = os.environ["PEPSI_BENCH_POSTGRES"]
    output_of("psql", "-X", cluster, "-c", "CREATE DATABASE bench", "-c", "CHECKPOINT")
    try:
        yield f"{cluster.rpartition('/')[0]}/bench"
    finally:
        output_of("psql", "-X", cluster, "-c", "DROP DATABASE bench WITH (FORCE)")


def _config(setting: Setting, database: str, name_server: str) -> str:
    names = ["init", *(f"step{n + 1}" for n in range(setting.load.advancing_stages))]
    advancing = "".join(map(_advancing_stage, names, names[1:]))
    if setting.load.listed:
        advancing += f"\n[stage-{names[-1]}]\nPROGRAM = list\nNEXT_STAGE = sign\n"
        names.append("sign")
    if setting.load.signed:
        advancing += _signing_stage(names[-1], "relay", setting.folder)
        names.append("relay")
    if setting.load.encrypted:
        advancing += f"\n[stage-{names[-1]}]\nPROGRAM = encrypt\nNEXT_STAGE = sealed\n"
        names.append("sealed")
    if setting.load.gated:
        advancing += _gates(names[-1], "admitted")
        names.append("admitted")
    return f"""\
[pepsi]
HOSTNAME = mx.example.org
DOMAINS = example.org
DATA_DIR = {setting.folder}/data
{database}

[pepsi-dns]
SERVERS = {name_server}

[pepsi-ingress]
RECIPIENTS = {"any" if setting.load.gated else "known"}

[pepsi-ingress-listener-mx]
LISTEN = 127.0.0.1:{setting.port}
MODE = plain
{"" if setting.load.gated else "MYNETWORKS = 127.0.0.1/32"}
{advancing}
[stage-{names[-1]}]
{BY_MX if setting.load.by_mx else BY_SMARTHOST}
PORT = {setting.sink_port}
BOUNCE_STAGE = bounce

[stage-bounce]
PROGRAM = bounce
NEXT_STAGE = init
"""


def _advancing_stage(name: str, successor: str) -> str:
    return f"""
[stage-{name}]
PROGRAM = if
CONDITION = local_origin
THEN_STAGE = {successor}
ELSE_STAGE = {successor}
"""


def _gates(name: str, successor: str) -> str:
    return f"""
[stage-{name}]
PROGRAM = check-whitelist
NEXT_STAGE = confirm

[stage-confirm]
PROGRAM = secretary
NEXT_STAGE = {successor}
"""


def _signing_stage(name: str, successor: str, folder: Path) -> str:
    return f"""
[stage-{name}]
PROGRAM = dkim-sign
SELECTOR = {signing.SELECTOR}
KEY_FILE = {signing.key_file(folder)}
NEXT_STAGE = {successor}
"""
