"""What the signing load adds: a key, OpenDKIM, and the proof that mail arrives signed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .processes import BenchError, Process, output_of, running, wait_until

DOMAIN = "example.org"
SELECTOR = "bench"

OPENDKIM_CONF = """\
Mode s
Domain {domain}
Selector {selector}
KeyFile {key}
Canonicalization relaxed/relaxed
OversignHeaders From
Socket local:{socket}
UMask 0
Background no
RequireSafeKeys no
Nameservers 127.0.0.1
"""


def key_file(folder: Path) -> Path:
    """The RSA-2048 key of the round in `folder`, made at the first call."""
    key = folder / "dkim.pem"
    if not key.exists():
        output_of("openssl", "genrsa", "-out", key, "2048")
    return key


@contextmanager
def opendkim(folder: Path) -> Iterator[tuple[Process, Path]]:
    """Runs OpenDKIM, and gives its process and its socket."""
    config, socket = folder / "opendkim.conf", folder / "opendkim.sock"
    config.write_text(
        OPENDKIM_CONF.format(domain=DOMAIN, selector=SELECTOR, key=key_file(folder), socket=socket)
    )
    with running(["opendkim", "-x", config], folder / "opendkim.log") as process:
        wait_until("OpenDKIM's socket", socket.exists)
        yield process, socket


def verify(dump: Path, folder: Path) -> None:
    """Fails unless dkimpy accepts the signature of a message that smtp-sink wrote to `dump`."""
    # Only this load needs dkimpy.
    import dkim

    pem = output_of("openssl", "pkey", "-pubout", "-in", key_file(folder))
    record = "v=DKIM1; p=" + "".join(pem.splitlines()[1:-1])
    if not dkim.verify(dump.read_bytes(), dnsfunc=lambda _name, timeout: record.encode()):
        raise BenchError(f"{dump} has no valid DKIM signature")
