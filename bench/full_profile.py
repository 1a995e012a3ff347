"""Pepsi as `pepsi init` sets a full server up, with users whose mail meets every stage."""

import smtplib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from . import console, pepsi
from .loads import Load
from .measure import Setting, round_folder, sink
from .plan import Plan
from .processes import PATIENCE, BenchError, free_port, wait_until

# Ada has a key and is on vacation, and Cy has strangers confirm their mail.
ADA, CY = "ada@example.org", "cy@example.org"
# The list adds a footer that is not ASCII, and the alias forwards.
LIST, ALIAS = "dev@example.org", "forward@example.org"
EVERYONE = (ADA, CY, LIST, ALIAS)
STRANGER, REMOTE = "eve@far.vouched.test", "bo@far.healthy.test"
STRANGERS_ADDRESS, USERS_ADDRESS = "127.0.0.1", "127.0.0.9"

OTHER_LISTENERS = (
    "ingress-listener-submission",
    "ingress-listener-submissions",
    "web-listener-https",
)
IMAP_LISTENERS = ("imap-listener-imap", "imap-listener-imaps", "managesieve-listener-sieve")


@dataclass(frozen=True)
class Site:
    server: pepsi.Pepsi
    console_port: int
    token: str

    def connect(self, source: str = STRANGERS_ADDRESS) -> smtplib.SMTP:
        return smtplib.SMTP("127.0.0.1", self.server.port, "source.test", PATIENCE, (source, 0))

    def send(self, sender: str, recipients: Sequence[str], shape: bytes) -> str:
        """Gives the reply to the message, which is `shape` under the fields that all have."""
        header = f"From: {sender}\r\nTo: {', '.join(recipients[:4])}\r\nMIME-Version: 1.0\r\n"
        with self.connect(USERS_ADDRESS if sender == ADA else STRANGERS_ADDRESS) as client:
            client.ehlo()
            client.mail(sender)
            for recipient in recipients:
                if client.rcpt(recipient)[0] != 250:
                    raise BenchError(f"{recipient} was refused")
            client.docmd("DATA")
            # No line of any shape starts with a dot, and smtplib is slow to check.
            client.send(header.encode() + shape + b".\r\n")
            return reply_to(client)

    def wait_until_settled(self) -> None:
        """Until only mail that waits for its sender to confirm is left."""
        others = "SELECT count(*) FROM workqueue WHERE stage <> 'confirm' OR status <> 'paused'"
        wait_until("the mail to leave the queue", lambda: self.server.sql(others) == "0")


def reply_to(client: smtplib.SMTP) -> str:
    code, text = client.getreply()
    return f"{code} {text.decode()}"


@contextmanager
def installed(
    plan: Plan, engine: str, options: Mapping[str, str] | None = None, has_imap: bool = False
) -> Iterator[Site]:
    """`options` are named as for `pepsi init --set`. The next hop takes no 8-bit mail."""
    with round_folder() as folder:
        setting = Setting(Load("none", 0), folder, free_port(), free_port())
        with (
            pepsi.unconfigured(plan.binary, engine, folder, setting.port) as server,
            sink(setting, "-8"),
        ):
            console_port = free_port()
            listeners = (*OTHER_LISTENERS, *(IMAP_LISTENERS if has_imap else ()))
            options = {
                **{f"pepsi-{name}.LISTEN": f"127.0.0.1:{free_port()}" for name in listeners},
                f"{console.LISTENER}.LISTEN": f"127.0.0.1:{console_port}",
                "pepsi-ingress-listener-mx.LISTEN": f"127.0.0.1:{setting.port}",
                "pepsi-ingress-listener-mx.MYNETWORKS": f"{USERS_ADDRESS}/32",
                "pepsi-dns.SERVERS": server.name_server,
                "stage-out.PORT": str(setting.sink_port),
                "stage-out.ALLOW_PRIVATE_HOSTS": "yes",
                **(options or {}),
            }
            server.command(
                *("init", "example.org", "--postmaster", ADA, "--alias", f"forward={REMOTE}"),
                *("--self-signed", "--ip", "127.0.0.1"),
                *("--mailboxes", "builtin" if has_imap else "maildir"),
                *(["--database", server.database] if server.database else []),
                *(f"--set={name}={value}" for name, value in options.items()),
            )
            _populate(server)
            yield Site(server, console_port, console.add_operator(server))


def _populate(server: pepsi.Pepsi) -> None:
    accounts, members = server.folder / "accounts", server.folder / "members"
    # No password matches this hash, and none needs to be computed.
    accounts.write_text("".join(f"{user}:$6$unused${'x' * 86}\n" for user in (ADA, CY)))
    members.write_text(REMOTE)
    for command in (
        ("user", "import", str(accounts)),
        ("keys", "generate", ADA),
        ("settings", "set", ADA, "vacation.range", "2000-01-01:2999-12-31"),
        ("settings", "set", CY, "secretary.enabled", "yes"),
        ("list", "create", LIST),
        ("list", "import", LIST, str(members)),
        ("list", "set", LIST, "posting", "open"),
        ("list", "set", LIST, "subject_prefix", "[dev]"),
        ("list", "set", LIST, "footer", "Tschüß!"),
    ):
        server.command(*command)
