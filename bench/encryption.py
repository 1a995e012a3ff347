"""The load `encrypt`: its keys, the proof of encryption, and a watch on SMTP meanwhile."""

import smtplib
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .measure import Setting
from .plan import say
from .processes import BenchError, output_of

SAMPLE = 100


def make_keys(binary: Path, config: Path, setting: Setting) -> None:
    """Gives the sender a Curve25519 identity, and pins a key that another site made."""
    other, key = setting.folder / "other.conf", setting.folder / "recipient.asc"
    other.write_text("[pepsi]\nHOSTNAME = sink.test\nDATA_DIR = other\n")
    output_of(binary, "-c", other, "keys", "generate", setting.load.recipient)
    key.write_text(output_of(binary, "-c", other, "keys", "export", setting.load.recipient))
    output_of(binary, "-c", config, "keys", "import", key)
    output_of(binary, "-c", config, "keys", "generate", "ada@example.org")


@contextmanager
def watched(binary: Path, config: Path, setting: Setting) -> Iterator[None]:
    """Times a NOOP every 20 ms during the round, and checks the history after it."""
    done, waits = threading.Event(), list[float]()

    def probe() -> None:
        with smtplib.SMTP("127.0.0.1", setting.port, "probe.test") as session:
            while not (done.wait(0.02) and waits):
                start = time.monotonic()
                session.noop()
                waits.append(time.monotonic() - start)

    thread = threading.Thread(target=probe)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    trace = output_of(binary, "-c", config, "trace", f"--limit={SAMPLE}", setting.load.recipient)
    if trace.count("signed and encrypted") != min(SAMPLE, setting.load.messages):
        raise BenchError("not every message was signed and encrypted")
    say(f"  slowest of {len(waits)} NOOPs meanwhile: {max(waits) * 1000:.0f} ms")
