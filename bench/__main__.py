"""The command line: progress goes to standard error, the table to standard output."""

import argparse
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from . import backlog, gates, lists, pepsi, postfix, report
from .loads import LOADS, Load
from .measure import Contender, Round, measure
from .processes import BenchError


def main() -> None:
    options = _parse_arguments()
    contenders = _contenders(options)
    if options.backlog:
        print(backlog.table(contenders, options.messages))
        return
    if options.gates:
        print(gates.table(contenders, options.messages, options.rounds))
        return
    if options.list:
        print(lists.table(contenders, options.messages))
        return
    results = {}
    for name in options.load or LOADS:
        load = replace(LOADS[name], messages=options.messages or LOADS[name].messages)
        print(f"{name}: {load.title}, {load.messages:,} messages", file=sys.stderr)
        results[name] = _take_turns(contenders, load, options.rounds)
    print(report.table(results))


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench", description="Measures Pepsi and Postfix by turns on the same loads."
    )
    add = parser.add_argument
    add("--binary", type=Path, metavar="PATH", help="measure this program instead of building one")
    add("--load", nargs="+", action="extend", choices=LOADS, help="default: all")
    add("--engine", nargs="+", action="extend", choices=pepsi.ENGINES, help="default: both")
    add("--messages", type=count, metavar="N", help="per round (default: depends on the load)")
    add("--rounds", type=count, metavar="N", default=3, help="per server and load (default: 3)")
    add("--no-postfix", action="store_true", help="measure Pepsi alone, which needs no root")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead(
        "--gates",
        action="store_true",
        help="instead, measure Pepsi's gates with full tables; --messages is how many are held",
    )
    instead(
        "--backlog",
        action="store_true",
        help="instead, time Pepsi's mail behind a domain that hangs",
    )
    instead(
        "--list",
        action="store_true",
        help="instead, measure one large post to a list; --messages is how many members it has",
    )
    return parser.parse_args()


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def _contenders(options: argparse.Namespace) -> dict[str, Contender]:
    contenders: dict[str, Contender] = {}
    if not (options.no_postfix or options.backlog or options.gates or options.list):
        contenders[report.POSTFIX] = partial(postfix.serve, postfix.daemon_folder())
    binary = options.binary.resolve(strict=True) if options.binary else pepsi.build()
    for engine in options.engine or pepsi.ENGINES:
        contenders[f"Pepsi, {pepsi.ENGINES[engine]}"] = partial(pepsi.serve, binary, engine)
    return contenders


def _take_turns(
    contenders: Mapping[str, Contender], load: Load, rounds: int
) -> dict[str, list[Round]]:
    """Alternates the servers, so that a busy spell on the machine affects them alike."""
    results: dict[str, list[Round]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            result = measure(contender, load)
            results[name].append(result)
            print(f"  {name}: {result.messages_per_second:,.0f} messages/s", file=sys.stderr)
    return results


if __name__ == "__main__":
    try:
        main()
    except (BenchError, OSError) as error:
        sys.exit(f"bench: {error}")
