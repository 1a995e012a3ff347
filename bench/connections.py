"""How much memory idle connections take, in the clear and after STARTTLS."""

import resource
import smtplib
import socket
import ssl
from contextlib import ExitStack, closing

from . import full_profile, report
from .plan import Plan, say
from .processes import BenchError, peak_resident_bytes, resident_bytes

CONNECTIONS = 10_000
SPARE_FILES = 100

HEADINGS = ("connections", "kind", "MB before", "peak MB", "KB each")


def table(plan: Plan) -> str:
    count = plan.size(CONNECTIONS, quick=10)
    allow_connections(count)
    # The certificate is the one that the set-up has just signed itself.
    anyone = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anyone.check_hostname, anyone.verify_mode = False, ssl.CERT_NONE
    with full_profile.installed(plan, plan.engines[0]) as site:
        rows = [_measure(site, count, tls) for tls in (None, anyone)]
    return report.markdown(HEADINGS, rows)


def allow_connections(count: int) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < count + SPARE_FILES:
        raise BenchError(f"{count:,} connections need more than the {most:,} files of ulimit -Hn")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _measure(site: full_profile.Site, count: int, tls: ssl.SSLContext | None) -> tuple[str, ...]:
    kind = "after STARTTLS" if tls else "plain"
    say(f"{count:,} connections, {kind}")
    with site.server.running() as process, ExitStack() as stack:
        before = resident_bytes(process.pid)
        clients = [stack.enter_context(closing(_open(site, tls))) for _ in range(count)]
        if any(client.noop()[0] != 250 for client in clients):
            raise BenchError("not every connection is still served")
        peak = peak_resident_bytes(process.pid)
    each = f"{(peak - before) / count / 1e3:.1f}"
    return (f"{count:,}", kind, report.megabytes(before), report.megabytes(peak), each)


def _open(site: full_profile.Site, tls: ssl.SSLContext | None) -> smtplib.SMTP:
    client = site.connect(full_profile.USERS_ADDRESS)
    if tls and client.sock:
        # Or EHLO would wait 40 ms for the handshake's last acknowledgement.
        client.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.starttls(context=tls)
    client.ehlo()
    return client
