"""One round: smtp-source sends a load through a fresh server to smtp-sink."""

import os
import re
import shutil
import smtplib
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from . import signing
from .loads import Load
from .processes import (
    BenchError,
    Process,
    cpu_seconds,
    free_port,
    output_of,
    running,
    wait_for_greeting,
    wait_until,
)


@dataclass(frozen=True)
class Setting:
    """What a server is started for: to relay `load` from `port` to `sink_port`."""

    load: Load
    folder: Path
    port: int
    sink_port: int


@dataclass(frozen=True)
class Server:
    """A server that is ready for mail."""

    # The roots of the process trees that do its work.
    pids: list[int]
    queue_length: Callable[[], int]
    # By its log, the seconds from each message's acceptance to its delivery.
    delays: Callable[[], list[float]]
    idle_bytes: int | None = None

    def queue_is_empty(self) -> bool:
        return self.queue_length() == 0


@dataclass(frozen=True)
class Round:
    messages_per_second: float
    # For each of the server's process trees.
    cpu_seconds_per_message: list[float]
    delays: list[float]
    idle_bytes: int | None


Contender = Callable[[Setting], AbstractContextManager[Server]]


def measure(contender: Contender, load: Load) -> Round:
    """Fails, and keeps the logs, unless the sink gets as many messages as were sent."""
    with round_folder() as folder:
        return _measure_in(folder, contender, load)


@contextmanager
def round_folder() -> Iterator[Path]:
    """A folder that is deleted unless the round fails."""
    # Not /tmp, which may be in memory, where a durable write costs nothing.
    folder = Path(tempfile.mkdtemp(prefix="pepsi-bench.", dir="/var/tmp"))
    folder.chmod(0o755)
    try:
        yield folder
    except BenchError as error:
        raise BenchError(f"{error}; the logs are in {folder}") from error
    shutil.rmtree(folder)


def _measure_in(folder: Path, contender: Contender, load: Load) -> Round:
    setting = Setting(load, folder, free_port(), free_port())
    with sink(setting) as counting_sink, contender(setting) as server:
        before = {pid: cpu_seconds([pid]) for pid in server.pids}
        rate = messages_per_second(setting)
        cpu = [(cpu_seconds([pid]) - before[pid]) / load.messages for pid in server.pids]
        wait_until("an empty queue", server.queue_is_empty)
        wait_until("every delivery in the log", lambda: len(server.delays()) == load.messages)
        delays = server.delays()
        if load.signed:
            counting_sink.terminate()
            counting_sink.wait()
            _check_signatures(setting, server)
    if (arrived := arrivals(setting)) != load.messages:
        raise BenchError(f"{load.messages} messages were sent, but {arrived} arrived")
    return Round(rate, cpu, delays, server.idle_bytes)


def messages_per_second(setting: Setting) -> float:
    """Sends the load once, and waits until it has arrived."""
    # This round must not pay for what the last one left unwritten.
    os.sync()
    expected, start = arrivals(setting) + setting.load.messages, time.monotonic()
    send(setting)
    wait_until("every message", lambda: arrivals(setting) >= expected)
    return setting.load.messages / (time.monotonic() - start)


def _check_signatures(setting: Setting, server: Server) -> None:
    """Sends some more of the load to a sink that keeps it, which would slow the timed part."""
    kept = setting.folder / "kept"
    kept.mkdir()
    kept.chmod(0o777)
    sample = replace(setting.load, messages=setting.load.connections)
    command = _sink_command(setting.sink_port, "-d", f"{kept}/")
    with running(command, setting.folder / "keeping-sink.log") as keeping_sink:
        wait_for_greeting(keeping_sink, setting.sink_port)
        send(replace(setting, load=sample))
        wait_until("an empty queue", server.queue_is_empty)
    dumps = list(kept.iterdir())
    if len(dumps) != sample.messages:
        raise BenchError(f"{len(dumps)} of {sample.messages} sample messages arrived")
    for dump in dumps:
        signing.verify(dump, setting.folder)


@contextmanager
def sink(setting: Setting, *options: str) -> Iterator[Process]:
    """Takes mail, and counts it for `arrivals`."""
    command = _sink_command(setting.sink_port, *options)
    with running(command, setting.folder / "sink.log") as process:
        wait_for_greeting(process, setting.sink_port)
        yield process


def send(setting: Setting) -> None:
    """Returns once the server has accepted the whole load."""
    output_of(*_source_command(setting))


def submit(setting: Setting, recipient: str, size: int) -> None:
    """Sends one message over a connection of its own."""
    sender = setting.load.sender
    header = f"From: {sender}\r\nTo: {recipient}\r\nSubject: news\r\n\r\n"
    with smtplib.SMTP("127.0.0.1", setting.port, local_hostname="source.test") as client:
        client.sendmail(sender, recipient, header + f"{'x' * 62}\r\n" * (size // 64))


def _sink_command(port: int, *options: str) -> list[str]:
    user = ["-u", "nobody"] if os.geteuid() == 0 else []
    return ["smtp-sink", "-c", "-h", "sink.test", *user, *options, f"127.0.0.1:{port}", "1024"]


def _source_command(setting: Setting) -> list[str]:
    load = setting.load
    return [
        "smtp-source",
        *([] if load.connection_per_message else ["-d"]),
        *("-s", str(load.connections), "-m", str(load.messages), "-l", str(load.size)),
        *("-M", "source.test", "-f", load.sender, "-t", load.recipient),
        f"127.0.0.1:{setting.port}",
    ]


def arrivals(setting: Setting) -> int:
    """The last count that `smtp-sink -c` printed."""
    counter = setting.folder / "sink.log"
    with counter.open("rb") as file:
        file.seek(max(0, counter.stat().st_size - 16384))
        counts = re.findall(rb"mesg=(\d+)\r", file.read())
    return int(counts[-1]) if counts else 0
