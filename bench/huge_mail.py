"""How much memory many messages of the largest size take, when they arrive all at once."""

import base64
import random
import smtplib
import socketserver
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

from . import full_profile, pepsi, report
from .full_profile import ADA, STRANGER
from .loads import KIB, Load
from .measure import Setting, round_folder
from .plan import Plan, say
from .processes import PATIENCE, BenchError, free_port, peak_resident_bytes, wait_until

MESSAGES = 50
# A body is so many blocks of just under 1 MiB.
BLOCKS, QUICK_BLOCKS = 50, 3
BLOCK = base64.encodebytes(random.Random(1).randbytes(57 * 13_440)).replace(b"\n", b"\r\n")
HEADER = f"From: {STRANGER}\r\nContent-Type: multipart/mixed; boundary=b\r\n\r\n".encode()
OPENING = b"--b\r\n\r\nHere it is\r\n--b\r\nContent-Type: image/png\r\n\r\n"

HEADINGS = ("server", "pipeline", "messages", "MiB each", "seconds", "peak MB")


def table(plan: Plan) -> str:
    count, blocks = plan.size(MESSAGES, quick=2), QUICK_BLOCKS if plan.is_quick else BLOCKS
    expected = sorted(_checksum(_body(number, blocks)) for number in range(count))
    rows = []
    for engine in plan.engines:
        for name, pipeline in {"relay": _relay, "full profile": _full_profile}.items():
            say(f"{pepsi.title(engine)}, {name}")
            with pipeline(plan, engine) as (server, to, checksums), server.running() as process:
                start = time.monotonic()
                _send_together(server, to, count, blocks)
                _wait_for_deliveries(server, count)
                seconds, peak = time.monotonic() - start, peak_resident_bytes(process.pid)
                if sorted(checksums()) != expected:
                    raise BenchError("not every message arrived once and whole")
            say(f"  {seconds:.0f} s, {report.megabytes(peak)} MB")
            figures = (str(count), str(blocks), f"{seconds:.0f}", report.megabytes(peak))
            rows.append((pepsi.title(engine), name, *figures))
    return report.markdown(HEADINGS, rows)


# A server, a recipient, and the checksums of the bodies that it has delivered.
Pipeline = tuple[pepsi.Pepsi, str, Callable[[], Iterable[int]]]


@contextmanager
def _relay(plan: Plan, engine: str) -> Iterator[Pipeline]:
    with round_folder() as folder:
        setting = Setting(Load("huge", 0), folder, free_port(), free_port())
        with _sink(setting.sink_port) as found, pepsi.relay(plan.binary, engine, setting) as server:
            yield server, "bo@sink.test", lambda: found


@contextmanager
def _full_profile(plan: Plan, engine: str) -> Iterator[Pipeline]:
    def checksum(file: Path) -> int:
        return _checksum([file.read_bytes().partition(b"\n\n")[2]])

    with full_profile.installed(plan, engine) as site:
        site.server.command("settings", "unset", ADA, "vacation.range")
        maildirs = site.server.folder / "data" / "mail"
        yield site.server, ADA, lambda: map(checksum, maildirs.glob("*/*/new/*"))


def _body(number: int, blocks: int) -> Iterator[bytes]:
    """Each block is marked, so that one in the wrong place or message would show."""
    yield OPENING
    for block in range(blocks):
        yield from (b"%d+%d\r\n" % (number, block), BLOCK)
    yield b"--b--\r\n"


def _checksum(pieces: Iterable[bytes]) -> int:
    """Ignores CR, which a Maildir does not keep."""
    total = 0
    for piece in pieces:
        total = zlib.crc32(piece.replace(b"\r", b""), total)
    return total


def _send_together(server: pepsi.Pepsi, to: str, count: int, blocks: int) -> None:
    """No message ends before all have been sent but for their ends."""
    all_are_sent = threading.Barrier(count, timeout=PATIENCE)

    def send(number: int) -> None:
        with smtplib.SMTP("127.0.0.1", server.port, "source.test", PATIENCE) as client:
            client.ehlo()
            client.mail(STRANGER)
            client.rcpt(to)
            client.docmd("DATA")
            for piece in (HEADER, *_body(number, blocks)):
                client.send(piece)
            all_are_sent.wait()
            if (reply := client.docmd("."))[0] != 250:
                raise BenchError(f"a message was refused: {reply}")

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(send, range(count)))


def _wait_for_deliveries(server: pepsi.Pepsi, count: int) -> None:
    wait_until("every delivery", lambda: len(server.delays()) >= count)
    wait_until("an empty queue", lambda: server.queue_length() == 0)


@contextmanager
def _sink(port: int) -> Iterator[list[int]]:
    """Keeps each body's checksum. smtp-sink could only write the bodies to the disk."""
    checksums: list[int] = []

    class Session(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            self.wfile.write(b"220 sink.test\r\n")
            for command in self.rfile:
                if command == b"DATA\r\n":
                    self.wfile.write(b"354 Go on\r\n")
                    checksums.append(_checksum(_read_body(self.rfile)))
                self.wfile.write(b"250 Fine\r\n")

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, MESSAGES

    with Server(("127.0.0.1", port), Session) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield checksums
        server.shutdown()


def _read_body(stream: BufferedIOBase) -> Iterator[bytes]:
    """The only dot in one of our bodies is the one that ends it."""
    while stream.readline().strip():
        pass
    while piece := stream.read1(1024 * KIB):
        text, dot, ending = piece.partition(b".")
        yield text
        if dot:
            stream.read(len(b"\r\n") - len(ending))
            return
