"""The only name server that Pepsi asks during a round: NSD on loopback, with a private root."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .processes import free_port, running, wait_until

HANGING_ADDRESS = "127.0.0.2"

ZONE = f"""\
$TTL 300
.                SOA ns.test. hostmaster.test. 1 300 300 300 300
.                NS  ns.test.
hanging.test.    MX  10 mx.hanging.test.
mx.hanging.test. A   {HANGING_ADDRESS}
*.healthy.test.  MX  10 mx.sink.test.
mx.sink.test.    A   127.0.0.1
*.down.test.     A   127.0.0.3
*.vouched.test.  TXT "v=spf1 ip4:127.0.0.1 -all"
"""

NSD_CONF = """\
server:
  ip-address: 127.0.0.1@{port}
  username: ""
  zonesdir: "{folder}"
  xfrdir: "{folder}"
  zonelistfile: "zone.list"
  database: ""
  pidfile: ""
  xfrdfile: ""
  rrl-ratelimit: 0
remote-control:
  control-enable: no
zone:
  name: "."
  zonefile: "root.zone"
"""


@contextmanager
def serve(folder: Path, port: int | None = None, further_records: str = "") -> Iterator[str]:
    """Yields the server's address."""
    port, config, log = port or free_port(), folder / "nsd.conf", folder / "nsd.log"
    log.unlink(missing_ok=True)
    (folder / "root.zone").write_text(ZONE + further_records)
    config.write_text(NSD_CONF.format(port=port, folder=folder))
    with running(["nsd", "-d", "-c", config], log):
        wait_until("the name server", lambda: "nsd started" in log.read_text())
        yield f"127.0.0.1:{port}"
