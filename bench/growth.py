"""How the CPU time of a message grows with each of its sizes, through the full profile."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from . import full_profile, report, shapes
from .full_profile import ADA, EVERYONE, REMOTE, STRANGER
from .plan import Plan, say
from .processes import BenchError, own_cpu_seconds

MESSAGES = 5
RECIPIENTS = "recipients"

# Each with its usual size, ten times that, and as near to a hundred times as the limits allow.
SHAPES: dict[str, tuple[Callable[[int], bytes], Sequence[int]]] = {
    "bytes of text": (shapes.text, (50_000, 500_000, 5_000_000)),
    "empty lines": (shapes.empty_lines, (10_000, 100_000, 1_000_000)),
    "bytes in one line": (shapes.one_line, (10_000, 100_000, 1_000_000)),
    "HTML elements": (shapes.html_tags, (1_000, 10_000, 100_000)),
    "header fields": (shapes.fields, (100, 1_000, 10_000)),
    "fields that are signed": (shapes.signed_fields, (100, 1_000, 10_000)),
    "words in the Subject": (shapes.subject, (300, 3_000, 30_000)),
    "unclosed encoded words": (shapes.unclosed_words, (100, 1_000, 10_000)),
    "addresses in Cc": (shapes.addresses, (100, 1_000, 10_000)),
    "MIME parameters": (shapes.parameters, (100, 1_000, 10_000)),
    "MIME parts": (shapes.parts, (50, 500, 5_000)),
    "levels of MIME": (shapes.nested, (4, 40)),
    "DKIM signatures": (shapes.dkim_signatures, (2, 20, 200)),
    "ARC sets": (shapes.arc_sets, (4, 40)),
    RECIPIENTS: (lambda _: shapes.TEXT, (9, 90, 900)),
}

HEADINGS = ("what grows", "sizes", "CPU ms", "each step")


def table(plan: Plan) -> str:
    rows, count = [], plan.size(MESSAGES, quick=1)
    with full_profile.installed(plan, plan.engines[0]) as site, site.server.running() as process:

        def cpu_seconds(name: str, size: int) -> float:
            shape = SHAPES[name][0](size)
            further = range(size if name == RECIPIENTS else 0)
            return min(_cost(site, process.pid, shape, further) for _ in range(count))

        for name, (_, sizes) in SHAPES.items():
            sizes = sizes[:1] if plan.is_quick else sizes
            costs = [cpu_seconds(name, size) for size in sizes]
            steps = ", ".join(f"{after / before:.1f}x" for before, after in pairwise(costs))
            times = " / ".join(map(report.milliseconds, costs))
            rows.append((name, " / ".join(f"{size:,}" for size in sizes), times, steps))
            say(f"{name}: {times} ms")
    return report.markdown(HEADINGS, rows)


def _cost(site: full_profile.Site, pid: int, shape: bytes, further: range) -> float:
    """Of one message from a stranger, and one from a user."""
    start = own_cpu_seconds(pid)
    for sender, recipients in (
        (STRANGER, [*EVERYONE, *(f"ada+{number}@example.org" for number in further)]),
        (ADA, [REMOTE, *(f"bo{number}@far.healthy.test" for number in further)]),
    ):
        if not (reply := site.send(sender, recipients, shape)).startswith("250"):
            raise BenchError(f"a message within the limits got {reply}")
    site.wait_until_settled()
    return own_cpu_seconds(pid) - start
