"""Watches the system calls of a trial's server and database, to see the sync precede the 250."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.processes import running

from .trial import Trial, Unavailable, require

# With --decode-fds, such as: 812 fsync(9</data/pepsi.sqlite-wal>) = 0
CALL = re.compile(r"(\d+) +(?:<\.\.\. \w+ resumed>|(\w+)\(\d+<(.*?)>[,) ])")
BODY_LINE = re.compile(r"belongs to message (\d+),")


@contextmanager
def attached(trial: Trial, *options: str) -> Iterator[Path]:
    """Yields the file that the calls are written to."""
    calls, log = trial.folder / "calls", trial.folder / "strace.log"
    log.unlink(missing_ok=True)
    server = trial.nodes[0].process.pid
    pids = [*(trial.database.pids() if trial.engine == "postgres" else []), server]
    command = ["strace", "--follow-forks", f"--output={calls}", *options]
    with running([*command, *(f"--attach={pid}" for pid in pids)], log) as strace:

        def is_attached() -> bool:
            return f"Process {server} attached" in log.read_text()

        trial.wait("strace", lambda: is_attached() or strace.poll() is not None)
        if not is_attached():
            raise Unavailable(log.read_text().strip())
        yield calls


def sync_before_250(trial: Trial) -> str:
    trial.add_node()
    trial.allows_duplicates = False
    watched, early = _watch(trial)
    require(not early, f"{early} of {watched} messages got their 250 with no sync before it")
    if trial.engine == "sqlite":
        return f"{watched} replies, each after its sync"
    trial.database.configure("fsync", "off")
    control, early = _watch(trial)
    require(early == control, f"with fsync off, {control - early} messages seem to be synced")
    return f"{watched} replies, each after its sync; with fsync off, none of {control}"


def _watch(trial: Trial) -> tuple[int, int]:
    """Counts the messages that are acknowledged, and those of them that are not synced by then."""
    before = set(trial.ledger.acknowledged)
    calls = "--trace=pwrite64,fsync,fdatasync,write,writev,sendto"
    with attached(trial, calls, "--decode-fds", "--string-limit=1000000") as log, trial.load():
        trial.let_pass(trial.sizes.messages // 10)
    replies = {
        f"250 {reply.decode()}\\r\\n": number
        for number, reply in trial.ledger.acknowledged.items()
        if number not in before
    }
    with log.open() as lines:
        return len(replies), len(replies) - len(_synced_at_reply(lines, replies))


def _synced_at_reply(lines: Iterator[str], replies: dict[str, int]) -> set[int]:
    """A write to the log must end before a sync of that file starts, and that before the reply."""
    written: dict[str, set[int]] = {}
    synced: set[int] = set()
    in_time: set[int] = set()
    # For each thread's call under way: the set that its success adds to, and what it adds.
    under_way: dict[str, tuple[set[int], set[int]]] = {}
    for line in lines:
        if not (found := CALL.match(line)):
            continue
        thread, call, file = found.groups()
        if call and ("/pg_wal/" in file or file.endswith("-wal")):
            in_file = written.setdefault(file, set())
            if call == "pwrite64":
                under_way[thread] = in_file, set(map(int, BODY_LINE.findall(line)))
            elif call in ("fsync", "fdatasync"):
                under_way[thread] = synced, set(in_file)
        elif call and (reply := re.search(r'"(250 [^"]*)"', line)):
            in_time |= {replies.get(reply[1], -1)} & synced
        if not line.endswith("<unfinished ...>\n") and thread in under_way:
            target, numbers = under_way.pop(thread)
            if re.search(r"= \d+$", line[-30:]):
                target |= numbers
    return in_time
