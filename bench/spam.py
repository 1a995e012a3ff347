"""The spam filter beside bogofilter and rspamd's classifier, on the same messages."""

import json
import random
import re
import resource
import shutil
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from email.parser import BytesHeaderParser
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path
from statistics import fmean

from . import rspamd
from .corpus import Corpus
from .measure import round_folder
from .plan import Plan, say
from .processes import BenchError, output_of
from .report import markdown

SHUFFLES = 5
FEW = 200
REPEATS = 5
BOGOFILTERS_THRESHOLD = 0.99
# The CPU time is that of the messages whose size lies between these.
ABOUT_4_KIB = range(3584, 4608)


@dataclass(frozen=True)
class Sample:
    path: Path
    is_spam: bool


# A message's score, and whether it is junk at the default threshold.
Score = tuple[float, bool]
# Learns the spam and the good mail, in an empty folder, and scores the rest.
Filter = Callable[[Path, list[Path], list[Path], list[Path]], list[Score]]


def table(plan: Plan) -> str:
    with round_folder() as folder:
        samples = _read(plan.corpus) if plan.corpus else _invent(folder)
        learnt = min(plan.size(3000, 60), len(samples) // 2)
        shuffles = [random.Random(seed).sample(samples, len(samples)) for seed in range(SHUFFLES)]
        trials = {f"{learnt:,}, shuffled": (learnt, shuffles[: 1 if plan.is_quick else None])}
        if not plan.is_quick:
            trials[f"{FEW}, shuffled"] = (FEW, shuffles)
            trials[f"{learnt:,}, the oldest"] = (learnt, [sorted(samples, key=_arrival)])
        pepsi = _Pepsi(plan.binary)
        filters: dict[str, Filter] = {
            "Pepsi": pepsi.run,
            "bogofilter": _bogofilter,
            "rspamd": rspamd.classify,
        }
        rows = []
        for title, (count, orders) in trials.items():
            for name, run in filters.items():
                if name == "rspamd" and count == FEW:
                    # It says nothing before it has 200 of each kind.
                    continue
                say(f"{name}, having learnt {title}")
                figures = [_trial(run, order, count, folder / "trial") for order in orders]
                rows.append([title, name, *_cells(figures)])
        rows.append(
            ["nothing", "Pepsi", *_cells([_trial(pepsi.run, samples, 0, folder / "trial")])]
        )
    headings = ["learnt", "filter", "1 - ROCA, %", "good mail junked, %", "spam missed, %"]
    return f"{markdown(headings, rows)}\n\n{pepsi.cost()}"


def _cells(figures: Sequence[tuple[float, float, float]]) -> list[str]:
    misranked, junked, missed = (100 * fmean(column) for column in zip(*figures, strict=True))
    return [f"{misranked:.4f}", f"{junked:.2f}", f"{missed:.1f}"]


def _trial(
    run: Filter, order: list[Sample], count: int, folder: Path
) -> tuple[float, float, float]:
    learnt, rest = order[:count], order[count:]
    folder.mkdir()
    spam, good = ([it.path for it in learnt if it.is_spam == kind] for kind in (True, False))
    scores = list(zip(rest, run(folder, spam, good, [it.path for it in rest]), strict=True))
    shutil.rmtree(folder)
    of_spam = [score for sample, score in scores if sample.is_spam]
    of_good = sorted(score for sample, score in scores if not sample.is_spam)
    if not of_spam or not of_good:
        raise BenchError("the scored messages are all of one kind")
    # The share of pairs in which the good message scores higher. A tie counts half.
    ranks = [points for points, _ in of_good]
    below = fmean((bisect_left(ranks, it) + bisect_right(ranks, it)) / 2 for it, _ in of_spam)
    junked, caught = (fmean(is_junk for _, is_junk in kind) for kind in (of_good, of_spam))
    return 1 - below / len(ranks), junked, 1 - caught


class _Pepsi:
    def __init__(self, binary: Path) -> None:
        self.binary = binary
        self.costs: list[str] = []

    def run(
        self, folder: Path, spam: list[Path], good: list[Path], rest: list[Path]
    ) -> list[Score]:
        config = folder / "pepsi.conf"
        config.write_text(
            "[pepsi]\nHOSTNAME = mx.example.org\nDOMAINS = example.org\nDATA_DIR = data\n"
        )
        command: list[str | Path] = [self.binary, "-c", config, "spam"]
        if spam and good:
            learning = _cpu_seconds([*command, "learn", "--spam", *spam, "--ham", *good])
            typical = [path for path in rest if path.stat().st_size in ABOUT_4_KIB]
            if typical and not self.costs:
                # In one mbox and several times over, or opening files and starting would count.
                messages = [re.sub(rb"(?m)^From ", b"X-From: ", it.read_bytes()) for it in typical]
                separator = b"From - Mon Jan  1 12:00:00 2024\n"
                mbox = folder / "typical"
                mbox.write_bytes(b"".join(separator + it + b"\n" for it in messages) * REPEATS)
                start = _cpu_seconds([*command, "score", typical[0]])
                scoring = (_cpu_seconds([*command, "score", mbox]) - start) / REPEATS
                self.costs.append(
                    f"Pepsi took {learning:.1f} s of CPU to learn {len(spam) + len(good):,}, and "
                    f"{scoring / len(typical) * 1e3:.2f} ms for each of {len(typical)} of 4 KiB."
                )
        lines = map(json.loads, output_of(*command, "score", "--json", *rest).splitlines())
        return [(line["score"], line["spam"]) for line in lines]

    def cost(self) -> str:
        return "".join(self.costs)


def _cpu_seconds(command: Sequence[str | Path]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output_of(*command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _bogofilter(folder: Path, spam: list[Path], good: list[Path], rest: list[Path]) -> list[Score]:
    def run(flag: str, paths: list[Path]) -> str:
        names = "".join(f"{path}\n" for path in paths)
        # Its status is the verdict on the last message, and 3 for an error.
        script = 'bogofilter-bdb -C -b "$@"; test $? -lt 3'
        return output_of("sh", "-c", script, "sh", "-d", folder, flag, given=names)

    run("-s", spam)
    run("-n", good)
    scores = [float(line.split()[-1]) for line in run("-TT", rest).splitlines()]
    return [(score, score >= BOGOFILTERS_THRESHOLD) for score in scores]


def _read(folder: Path) -> list[Sample]:
    """A message is spam if its file, or a folder on the way there, has a name that begins so."""
    files = sorted(
        it for it in folder.rglob("*") if it.is_file() and it.suffix not in (".js", ".json")
    )
    if not files:
        raise BenchError(f"there are no messages in {folder}")
    names = [file.relative_to(folder).parts for file in files]
    return [
        Sample(file.resolve(), any(name.startswith("spam") for name in parts))
        for file, parts in zip(files, names, strict=True)
    ]


def _invent(folder: Path) -> list[Sample]:
    """Only for trying this program: every other message has one more line."""
    samples = []
    for number, message in enumerate(Corpus(None, 120).originals):
        samples.append(Sample(folder / f"{number}.eml", number % 2 == 1))
        samples[-1].path.write_bytes(message + b"You have won a cheap prize!\n" * (number % 2))
    return samples


def _arrival(sample: Sample) -> float:
    """By the topmost Received field, since spam lies about its date."""
    header = BytesHeaderParser().parsebytes(sample.path.read_bytes())
    for text in [*header.get_all("Received", []), header["Date"]]:
        if time := parsedate_tz(str(text).rpartition(";")[2]):
            return mktime_tz(time)
    return 0
