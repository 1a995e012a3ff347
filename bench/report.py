"""The results, as a Markdown table."""

from collections.abc import Mapping, Sequence
from statistics import median

from .measure import Round

POSTFIX = "Postfix"

HEADINGS = ("load", "server", "messages/s", "range", "to Postfix", "CPU ms/message", "idle MB")


def table(results: Mapping[str, Mapping[str, Sequence[Round]]]) -> str:
    """Takes the rounds by load and then by server."""
    rows = [
        (load, server, *_figures(rounds, servers.get(POSTFIX)))
        for load, servers in results.items()
        for server, rounds in servers.items()
    ]
    return markdown(HEADINGS, rows)


def markdown(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    rule = ["-" * width for width in widths]
    return "\n".join(
        f"| {' | '.join(map(str.ljust, row, widths))} |" for row in (headings, rule, *rows)
    )


def _figures(rounds: Sequence[Round], baseline: Sequence[Round] | None) -> tuple[str, ...]:
    rates = _rates(rounds)
    idle = [each.idle_bytes for each in rounds if each.idle_bytes is not None]
    return (
        f"{median(rates):,.0f}",
        f"{min(rates):,.0f} to {max(rates):,.0f}",
        f"{median(rates) / median(_rates(baseline)):.1f}x" if baseline else "",
        f"{median(each.cpu_seconds_per_message for each in rounds) * 1e3:.2f}",
        f"{median(idle) / 1e6:.1f}" if idle else "",
    )


def _rates(rounds: Sequence[Round]) -> list[float]:
    return [each.messages_per_second for each in rounds]
