"""A PostgreSQL server of one trial's own, copied from the one that scripts/faults starts."""

import os
import pwd
import signal
import time
from contextlib import suppress
from pathlib import Path

from bench.processes import BenchError, output_of, wait_until

from .daemon import PATIENCE, Daemon


class Postgres(Daemon):
    def __init__(self, folder: Path, log: Path, primary: "Postgres | None" = None) -> None:
        """With `primary`, it is a standby of that."""
        # SIGQUIT ends all its processes at once, and the next start recovers as from a crash.
        super().__init__(log, signal.SIGQUIT)
        self.folder = folder
        source = [url(primary.port), "-R"] if primary else [os.environ["PEPSI_FAULTS_POSTGRES"]]
        output_of("pg_basebackup", "--checkpoint=fast", "--no-sync", "-D", folder, "-d", *source)
        self._owner: list[str] = []
        if os.geteuid() == 0:
            output_of("chown", "-R", "nobody", folder)
            group = str(pwd.getpwnam("nobody").pw_gid)
            self._owner = ["--reuid", "nobody", "--regid", group, "--clear-groups"]

    def start(self) -> None:
        server = ["postgres", "-D", str(self.folder), "-h", "127.0.0.1", "-p", str(self.port)]
        self.launch(["env", "-C", "/", *server, "-k", ""], self._owner)
        wait_until("PostgreSQL", self._answers, PATIENCE)

    def sql(self, statement: str) -> str:
        path = "SET search_path = pepsi"
        return output_of("psql", "-XAqt", url(self.port), "-c", path, "-c", statement).strip()

    def configure(self, name: str, value: str) -> None:
        self.sql(f"ALTER SYSTEM SET {name} = '{value}'")
        self.sql("SELECT pg_reload_conf()")
        wait_until(f"the new {name}", lambda: self.sql(f"SHOW {name}") == value, PATIENCE)

    def pids(self) -> list[int]:
        pid = self.process.pid
        return [pid, *map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]

    def _answers(self) -> bool:
        time.sleep(0.1)
        if not self.is_running():
            raise BenchError(f"PostgreSQL did not start; see {self.log}")
        with suppress(BenchError):
            return self.sql("SELECT 1") == "1"
        return False


def url(*ports: int) -> str:
    return f"postgres://pepsi@{','.join(f'127.0.0.1:{port}' for port in ports)}/postgres"
