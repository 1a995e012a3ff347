"""How fast Pepsi and Postfix relay each load, by turns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import median

from . import pepsi, postfix, report
from .loads import LOADS, Load
from .measure import Contender, Round, measure
from .plan import Plan, say

POSTFIX = "Postfix"

HEADINGS = (
    *("load", "server", "messages/s", "range", "to Postfix", "to relay", "median ms", "99% ms"),
    *("CPU ms/message", "idle MB"),
)

# By load, and then by server.
Results = dict[str, dict[str, list[Round]]]


def table(plan: Plan) -> str:
    contenders: dict[str, Contender] = {}
    if plan.with_postfix:
        contenders[POSTFIX] = partial(postfix.serve, postfix.daemon_folder())
    for engine in plan.engines:
        contenders[pepsi.title(engine)] = partial(pepsi.serve, plan.binary, engine)
    results: Results = {}
    for name in plan.loads:
        load = replace(LOADS[name], messages=plan.size(LOADS[name].messages, quick=5))
        say(f"{name}: {load.title}, {load.messages:,} messages")
        results[name] = _take_turns(contenders, load, plan.rounds)
    rows = [_row(results, load, server) for load in results for server in contenders]
    return report.markdown(HEADINGS, rows)


def _take_turns(
    contenders: Mapping[str, Contender], load: Load, rounds: int
) -> dict[str, list[Round]]:
    """Alternates the servers, so that a busy spell on the machine affects them alike."""
    results: dict[str, list[Round]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            result = measure(contender, load)
            results[name].append(result)
            say(f"  {name}: {result.messages_per_second:,.0f} messages/s")
    return results


def _row(results: Results, load: str, server: str) -> tuple[str, ...]:
    rounds, is_pepsi = results[load][server], server != POSTFIX
    rates = _rates(rounds)
    rival = results[load].get(POSTFIX) if is_pepsi else None
    plain = results.get("relay", {}).get(server) if is_pepsi and load == "stages" else None
    delays = [delay for each in rounds for delay in each.delays]
    idle = [each.idle_bytes for each in rounds if each.idle_bytes is not None]
    return (
        f"`{load}`",
        server,
        f"{median(rates):,.0f}",
        report.span(rates),
        f"{median(rates) / median(_rates(rival)):.1f}x" if rival else "",
        f"{median(rates) / median(_rates(plain)):.0%}" if plain else "",
        report.milliseconds(median(delays)),
        report.milliseconds(sorted(delays)[len(delays) * 99 // 100]),
        _cpu(rounds),
        report.megabytes(median(idle)) if idle else "",
    )


def _cpu(rounds: Sequence[Round]) -> str:
    """Such as `0.31 + 0.16`: the server's own, and its database's or its milter's."""
    parts = zip(*(each.cpu_seconds_per_message for each in rounds), strict=True)
    return " + ".join(f"{median(part) * 1e3:.2f}" for part in parts)


def _rates(rounds: Sequence[Round]) -> list[float]:
    return [each.messages_per_second for each in rounds]
