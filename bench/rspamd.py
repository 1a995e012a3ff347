"""rspamd's Bayes classifier with its defaults, alone: no rule runs, and no list is asked."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

from .processes import PATIENCE, BenchError, free_port, running, wait_until

# From here on BAYES_SPAM has 4 of its 5.1 points. Alone it never reaches the 6 that mark a message.
THRESHOLD = 0.95

CONFIG = """
options {{
    filters = ""; disable_hyperscan = true; disable_monitoring = true; tempdir = "{folder}";
    url_tld = "{share}/effective_tld_names.dat"; dns {{ nameserver = ["127.0.0.1:{unused}"]; }}
}}
lang_detection {{ languages = "{share}/languages"; }}
logging {{ type = "console"; level = "error"; }}
actions {{ reject = 15; }}
group "statistics" {{ symbols {{ BAYES_SPAM {{ weight = 5.1; }} BAYES_HAM {{ weight = -3; }} }} }}
classifier "bayes" {{
    tokenizer {{ name = "osb"; }}
    backend = "redis"; servers = "127.0.0.1:{redis}"; new_schema = true;
    cache {{ backend = "redis"; }}
    min_tokens = 11; min_learns = {fewest};
    statfile {{ symbol = "BAYES_HAM"; spam = false; }}
    statfile {{ symbol = "BAYES_SPAM"; spam = true; }}
}}
worker "controller" {{ bind_socket = "127.0.0.1:{port}"; secure_ip = "127.0.0.1"; count = 1; }}
"""


def classify(
    folder: Path, spam: list[Path], good: list[Path], rest: list[Path]
) -> list[tuple[float, bool]]:
    # A quick run has fewer than the default of 200.
    with _controller(folder, min(200, len(spam) // 2, len(good) // 2)) as port:
        for route, paths in (("/learnspam", spam), ("/learnham", good)):
            for path in paths:
                _post(port, route, path.read_bytes())
        scores = [_chance(_post(port, "/checkv2", path.read_bytes())) for path in rest]
    if all(score == 0.5 for score in scores):
        raise BenchError(f"rspamd has judged nothing: {(folder / 'rspamd.log').read_text()[-500:]}")
    return [(score, score >= THRESHOLD) for score in scores]


def _post(port: int, route: str, message: bytes) -> bytes:
    with closing(HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
        connection.request("POST", route, re.sub(rb"\AFrom .*\n", b"", message))
        return connection.getresponse().read()


def _chance(answer: bytes) -> float:
    symbols = json.loads(answer.decode(errors="replace")).get("symbols", {})
    for name, sign in (("BAYES_SPAM", 1), ("BAYES_HAM", -1)):
        if name in symbols:
            return 0.5 + sign * (float(symbols[name]["options"][0].rstrip("%")) / 100 - 0.5)
    return 0.5


@contextmanager
def _controller(folder: Path, fewest: int) -> Iterator[int]:
    places = (Path(os.environ["PEPSI_TOOLS_ROOT"], "usr/share/rspamd"), Path("/usr/share/rspamd"))
    share = next(place for place in places if place.is_dir())
    port, redis = free_port(), free_port()
    config = folder / "rspamd.conf"
    values = {"folder": folder, "share": share, "port": port, "redis": redis, "fewest": fewest}
    config.write_text(CONFIG.format(unused=free_port(), **values))
    folders = ("CONFDIR", "LOCAL_CONFDIR", "RUNDIR", "DBDIR", "LOGDIR", "PLUGINSDIR")
    variables = {
        **dict.fromkeys(folders, folder),
        "SHAREDIR": share,
        "RULESDIR": share / "rules",
        "LUALIBDIR": share / "lualib",
    }
    rspamd = ["rspamd", "--no-fork", "--insecure", "--config", str(config)]
    rspamd += [f"--var={name}={value}" for name, value in variables.items()]
    store = ["redis-server", "--bind", "127.0.0.1", "--port", str(redis), "--save", ""]

    def answers() -> bool:
        with suppress(OSError):
            return bool(_post(port, "/ping", b""))
        return False

    with running(store, folder / "redis.log"), running(rspamd, folder / "rspamd.log"):
        wait_until("Redis", lambda: "Ready to accept" in (folder / "redis.log").read_text())
        wait_until("rspamd", answers, 60)
        yield port
