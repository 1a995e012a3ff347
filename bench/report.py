"""The results, as a Markdown table."""

from collections.abc import Sequence


def markdown(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    rule = ["-" * width for width in widths]
    return "\n".join(
        f"| {' | '.join(map(str.ljust, row, widths))} |" for row in (headings, rule, *rows)
    )


def span(rates: Sequence[float]) -> str:
    return f"{min(rates):,.0f} to {max(rates):,.0f}"


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.0f}"


def megabytes(size: float) -> str:
    return f"{size / 1e6:.1f}"
