"""A private Postfix as a relay: its own configuration, queue and log, tuned for the load."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from . import signing
from .measure import Server, Setting
from .processes import BenchError, running, wait_for_greeting

# An unpacked Postfix has no account, so it borrows one that every system has.
OWNER = "daemon"

QUEUES = ("incoming", "active", "deferred", "hold", "corrupt")

MASTER_CF = """\
127.0.0.1:{port} inet n - n - - smtpd
cleanup  unix       n - n -    0 cleanup
qmgr     unix       n - n 300  1 qmgr
rewrite  unix       - - n -    - trivial-rewrite
bounce   unix       - - n -    0 bounce
defer    unix       - - n -    0 bounce
trace    unix       - - n -    0 bounce
flush    unix       n - n 1000 0 flush
proxymap unix       - - n -    - proxymap
smtp     unix       - - n -    - smtp
error    unix       - - n -    - error
retry    unix       - - n -    - error
anvil    unix       - - n -    1 anvil
scache   unix       - - n -    1 scache
postlog  unix-dgram n - n -    1 postlogd
"""

MAIN_CF = """\
compatibility_level = 3.6
daemon_directory = {daemons}
meta_directory = {folder}
queue_directory = {folder}/queue
data_directory = {folder}/data
maillog_file = {folder}/postfix.log
delay_logging_resolution_limit = 3
mail_owner = {owner}
setgid_group = mail
import_environment = MAIL_CONFIG LD_LIBRARY_PATH TZ LANG=C

myhostname = mx.example.org
mydestination =
mynetworks = 127.0.0.1/32
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
alias_maps =
relayhost = [127.0.0.1]:{sink_port}

smtpd_peername_lookup = no
smtp_dns_support_level = disabled
in_flow_delay = 0
initial_destination_concurrency = 20
default_destination_concurrency_limit = 20
smtp_connection_cache_destinations = static:all
"""


@contextmanager
def serve(daemons: Path, setting: Setting) -> Iterator[Server]:
    folder = setting.folder
    queue = folder / "queue"
    (queue / "pid").mkdir(parents=True)
    owned = (*QUEUES, "bounce", "defer", "trace", "flush", "private", "public")
    for path in (folder / "data", *(queue / name for name in owned)):
        path.mkdir()
        shutil.chown(path, OWNER)

    (folder / "master.cf").write_text(MASTER_CF.format(port=setting.port))
    main_cf = MAIN_CF.format(
        daemons=daemons, folder=folder, owner=OWNER, sink_port=setting.sink_port
    )

    def queue_length() -> int:
        return sum(path.is_file() for name in QUEUES for path in (queue / name).rglob("*"))

    def delays() -> list[float]:
        found = re.findall(r" delay=([\d.]+),.* status=sent", (folder / "postfix.log").read_text())
        return list(map(float, found))

    with ExitStack() as stack:
        pids = []
        if setting.load.signed:
            milter, socket = stack.enter_context(signing.opendkim(folder))
            pids.append(milter.pid)
            main_cf += f"smtpd_milters = unix:{socket}\nmilter_default_action = tempfail\n"
        (folder / "main.cf").write_text(main_cf)
        # Each Postfix process waits until a freshly written main.cf has settled.
        os.utime(folder / "main.cf", (0, 0))

        command: list[str | Path] = [daemons / "master", "-d", "-c", folder]
        master = stack.enter_context(running(command, folder / "master.log"))
        wait_for_greeting(master, setting.port)
        yield Server([master.pid, *pids], queue_length, delays)


def daemon_folder() -> Path:
    """Finds Postfix, unpacked or installed, and checks that it can run."""
    if os.geteuid() != 0:
        raise BenchError("Postfix starts only as root: run as root, or pass --no-postfix")
    for root in (os.environ["PEPSI_TOOLS_ROOT"], "/"):
        for daemons in (Path(root, "usr/lib/postfix/sbin"), Path(root, "usr/libexec/postfix")):
            if (daemons / "master").exists():
                return daemons
    raise BenchError("Postfix is missing: install it, or pass --no-postfix")
