"""One Pepsi server, as `pepsi init --profile full` writes it."""

import json
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypedDict

from bench.processes import BenchError, output_of, wait_until

from . import letters
from .clients import USERS_ADDRESS
from .daemon import PATIENCE, Daemon, steady_port

OTHER_LISTENERS = (
    "ingress-listener-submission",
    "ingress-listener-submissions",
    "web-listener-https",
    "console-listener-local",
)


class Row(TypedDict):
    id: int
    stage: str
    status: str
    mail_from: str
    rcpt_to: list[str]


class Node(Daemon):
    def __init__(self, binary: Path, folder: Path, data: Path, options: Mapping[str, str]) -> None:
        """`options` are named as for `pepsi init --set`."""
        super().__init__(folder / "pepsi.log", signal.SIGKILL)
        folder.mkdir()
        self.data = data
        self._folder = folder
        self._pepsi: list[str | Path] = [binary, "-c", folder / "pepsi.conf"]
        self._configure(options)

    def _configure(self, options: Mapping[str, str]) -> None:
        data = self.data
        options = {
            **{f"pepsi-{name}.LISTEN": f"127.0.0.1:{steady_port()}" for name in OTHER_LISTENERS},
            "pepsi-ingress-listener-mx.LISTEN": f"127.0.0.1:{self.port}",
            "pepsi-ingress-listener-mx.MYNETWORKS": f"{USERS_ADDRESS}/32",
            # The ledger looks for gated mail in the queue, also after the clock has jumped.
            "pepsi-held.LIFETIME": "0",
            **options,
        }
        self.command(
            *("init", "example.org", "--postmaster", letters.ADA, "--data-dir", data),
            *("--self-signed", "--ip", "127.0.0.1", "--mailboxes", "maildir"),
            *(f"--set={name}={value}" for name, value in options.items()),
        )
        self.add_alias(letters.ALIAS, letters.EXPANSIONS[letters.ALIAS])

    def populate(self) -> None:
        """Makes the users and the list, which all nodes of a database share."""
        accounts = self._folder / "accounts"
        # No password matches this hash, and none needs to be computed.
        hashed = f"$6$unused${'x' * 86}"
        accounts.write_text("".join(f"{user}:{hashed}\n" for user in letters.USERS))
        self.command("user", "import", accounts)
        self.add_list(letters.LIST, letters.EXPANSIONS[letters.LIST])
        self.command("settings", "set", letters.ENCRYPTING, "encrypt.enabled", "yes")
        self.command("settings", "set", letters.GATED, "secretary.enabled", "yes")

    def add_alias(self, address: str, targets: Sequence[str]) -> None:
        with (self._folder / "aliases").open("a") as aliases:
            print(f"{address}:", ", ".join(targets), file=aliases)

    def add_list(self, address: str, members: Sequence[str]) -> None:
        file = self._folder / "members"
        file.write_text("\n".join(members))
        self.command("list", "create", address)
        self.command("list", "set", address, "leave_footer", "no")
        self.command("list", "import", address, file)

    def start(self, *, wait: bool = True) -> None:
        self.kill()
        logged = self.log.stat().st_size if self.log.exists() else 0
        self.launch([*self._pepsi, "serve"])

        def is_ready() -> bool:
            if not self.is_running():
                raise BenchError(f"the server did not start; see {self.log}")
            with self.log.open("rb") as log:
                log.seek(logged)
                return b"pepsi is ready" in log.read()

        if wait:
            wait_until("the server to start", is_ready, PATIENCE)

    def command(self, *arguments: str | Path) -> str:
        return output_of(*self._pepsi, *arguments)

    def queue(self) -> list[Row]:
        return [json.loads(line) for line in self.command("queue", "list", "--json").splitlines()]
