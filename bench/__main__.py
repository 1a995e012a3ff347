"""The command line: progress goes to standard error, the tables to standard output."""

import argparse
import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

from . import (
    backlog,
    comparison,
    connections,
    gates,
    growth,
    hostile,
    huge_mail,
    lists,
    long_queue,
    mailboxes,
    pages,
    pepsi,
    spam,
)
from .loads import LOADS
from .plan import Plan, say
from .processes import BenchError

# Each with what it measures, and what `--messages` counts in it.
BENCHMARKS: dict[str, tuple[Callable[[Plan], str], str]] = {
    "loads": (comparison.table, "Pepsi and Postfix by turns; N messages a round"),
    "backlog": (backlog.table, "mail behind N messages for a domain that hangs"),
    "gates": (gates.table, "the gates with full tables, and N messages held"),
    "list": (lists.table, "one large post to a list of N members"),
    "queue": (long_queue.table, "start-up, memory and new mail with N rows queued"),
    "connections": (connections.table, "the memory of N idle connections"),
    "huge": (huge_mail.table, "the memory of N messages of 50 MiB at once"),
    "mailboxes": (mailboxes.table, "IMAP beside Dovecot, with N messages in a folder"),
    "pages": (pages.table, "every page of the console, with N messages in the history"),
    "spam": (spam.table, "the spam filter beside bogofilter and rspamd; N messages learnt"),
    "hostile": (hostile.table, "the answer to bad input, and its cost"),
    "growth": (growth.table, "CPU time at ten and a hundred times the usual size; N messages"),
}


def main() -> None:
    options = _parse_arguments()
    # Or the servers would outlive us.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("bench: terminated"))
    may_run_postfix = os.geteuid() == 0 or not options.quick
    plan = Plan(
        binary=options.binary.resolve(strict=True) if options.binary else pepsi.build(),
        engines=options.engine or list(pepsi.ENGINES),
        loads=options.load or list(LOADS),
        with_postfix=may_run_postfix and not options.no_postfix,
        rounds=options.rounds or (1 if options.quick else 3),
        messages=options.messages,
        corpus=options.corpus,
        is_quick=options.quick,
    )
    for name in options.benchmark or (BENCHMARKS if options.quick else ["loads"]):
        table, _ = BENCHMARKS[name]
        start = time.monotonic()
        print(table(plan), end="\n\n", flush=True)
        say(f"{name} took {time.monotonic() - start:.0f} s\n")


def _parse_arguments() -> argparse.Namespace:
    listing = "".join(f"\n  {name:<13}{text}" for name, (_, text) in BENCHMARKS.items())
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Measures Pepsi's speed and memory; see docs/benchmarks.md.",
        epilog=f"benchmarks:{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("benchmark", nargs="*", help="default: loads")
    add("--binary", type=Path, metavar="PATH", help="measure this program instead of building one")
    add("--load", nargs="+", action="extend", choices=LOADS, help="default: all")
    add("--engine", nargs="+", action="extend", choices=pepsi.ENGINES, help="default: both")
    add("--messages", type=count, metavar="N", help="the benchmark's size; see below")
    add("--rounds", type=count, metavar="N", help="per server and load (default: 3)")
    add("--corpus", type=Path, metavar="FOLDER", help="mail for `mailboxes` and `spam`")
    add("--no-postfix", action="store_true", help="measure Pepsi alone, which needs no root")
    add("--quick", action="store_true", help="tiny sizes, and by default every benchmark")
    options = parser.parse_args()
    if unknown := [name for name in options.benchmark if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]}; choose from {', '.join(BENCHMARKS)}")
    return options


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


if __name__ == "__main__":
    try:
        main()
    except (BenchError, OSError) as error:
        sys.exit(f"bench: {error}")
