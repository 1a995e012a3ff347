"""How long each page of the console takes, on a site with many accounts and a long history."""

import html
import re
import statistics
import time
from contextlib import closing
from datetime import UTC, datetime
from http.client import HTTPConnection
from urllib.parse import urlencode

from . import console, full_profile, mailbox_site, pepsi, report, shapes
from .copies import numbers
from .full_profile import CY, STRANGER
from .plan import Plan, say
from .processes import PATIENCE, BenchError, wait_until

MESSAGES, ACCOUNTS, WAITING = 1_000_000, 10_000, 300
TARGET = 0.2
REQUESTS = 5
DAYS, DAY_MS = 28, 86_400_000
MESSAGES_PER_INSERT = 50_000
# The server leaves up to a batch of entries unindexed.
INDEX_BATCH = 500


class Visitor:
    """A browser without scripts, logged in."""

    def __init__(self, port: int, login: str) -> None:
        self.port, self.cookie = port, ""
        key = re.findall(r'name="form_key" value="([^"]*)"', self.get("/login"))[0]
        form = urlencode({"form_key": key, "login": login, "password": console.PASSWORD})
        if self._send("POST", "/login", form)[0] != 303:
            raise BenchError(f"{login} could not log in")

    def get(self, path: str) -> str:
        status, page = self._send("GET", path, None)
        if status != 200:
            raise BenchError(f"the console answered {path} with {status}")
        return page

    def menu(self) -> list[str]:
        menu = self.get("/account").partition('<nav id="menu"')[2].partition("</nav>")[0]
        if not (paths := re.findall(r'href="([^"]*)"', menu)):
            raise BenchError("the console has no menu")
        return list(map(html.unescape, paths))

    def seconds(self, path: str) -> list[float]:
        times = []
        for _ in range(REQUESTS):
            start = time.monotonic()
            self.get(path)
            times.append(time.monotonic() - start)
        return times

    def _send(self, method: str, path: str, form: str | None) -> tuple[int, str]:
        fields = {"Cookie": self.cookie, "Content-Type": "application/x-www-form-urlencoded"}
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)) as connection:
            connection.request(method, path, form, fields)
            response = connection.getresponse()
            if path == "/login" and (cookie := response.getheader("Set-Cookie")):
                self.cookie = cookie.partition(";")[0]
            return response.status, response.read().decode()


def table(plan: Plan) -> str:
    results = [_measure(plan, engine) for engine in plan.engines]
    rows = []
    for who, path in results[0]:
        times = [result[who, path] for result in results]
        cells = [
            " / ".join(map(report.milliseconds, (statistics.median(t), max(t)))) for t in times
        ]
        rows.append((who, f"`{path}`", *cells, "yes" if max(map(max, times)) <= TARGET else "NO"))
    engines = [f"{pepsi.ENGINES[engine]}, median / worst ms" for engine in plan.engines]
    return report.markdown(("as", "page", *engines, "within 200 ms"), rows)


def _measure(plan: Plan, engine: str) -> dict[tuple[str, str], list[float]]:
    messages = max(plan.size(MESSAGES, quick=1000), 1000)
    accounts = 100 if plan.is_quick else ACCOUNTS
    with full_profile.installed(plan, engine, has_imap=True) as site:
        server = site.server
        users = (f"user{number}@example.org" for number in range(accounts))
        server.command("user", "import", mailbox_site.accounts(server.folder, users))
        server.command("user", "passwd", CY, given=console.PASSWORD)
        now = int(time.time() * 1000)
        _fill_history(server, messages, accounts, now)
        with server.running():
            start = time.monotonic()
            backlog = (
                f"SELECT count(*) FROM (SELECT 1 FROM history_unindexed LIMIT {2 * INDEX_BATCH}) t"
            )
            wait_until("the index", lambda: int(server.sql(backlog)) <= INDEX_BATCH, 20 * PATIENCE)
            say(f"{engine}: indexed {messages:,} messages in {time.monotonic() - start:.0f} s")
            for _ in range(3 if plan.is_quick else WAITING):
                if not (reply := site.send(STRANGER, [CY], shapes.TEXT)).startswith("250"):
                    raise BenchError(f"a stranger's message got {reply}")
            site.wait_until_settled()
            server.do_upkeep()

            operator = Visitor(site.console_port, console.LOGIN)
            user = Visitor(site.console_port, CY)
            searches = _searches(now - DAYS * DAY_MS // 2)
            for path, has_hits in searches.items():
                if ('href="/messages/' in operator.get(path)) != has_hits:
                    raise BenchError(f"{path} has the wrong result")
            if "Subject 900" not in user.get("/my-mail?after=950"):
                raise BenchError("the user's mail is missing from their page")
            others = ["/overview?range=week", "/queue?login=nobody", "/messages/7"]
            visits = [("operator", operator, it) for it in (*operator.menu(), *others, *searches)]
            visits += [("user", user, it) for it in (*user.menu(), "/my-mail?direction=sent")]
            times = {(who, path): visitor.seconds(path) for who, visitor, path in visits}
            return {(who, _undated(path)): seconds for (who, path), seconds in times.items()}


def _searches(middle_ms: int) -> dict[str, bool]:
    """Each with whether it finds anything."""
    day = datetime.fromtimestamp(middle_ms / 1000, UTC).date()
    queries = {
        "q=user7@example.org": True,
        "q=example.org": True,
        "q=far7.test": True,
        "q=id7@ids.test": True,
        "q=7": True,
        "from=user7@example.org&to=far7.test": True,
        "from=example.org&to=far7.test": True,
        f"since={day}&until={day}": True,
        f"q=example.org&since={day}&until={day}": True,
        "q=nobody@example.org": False,
        "q=nowhere.test": False,
        "from=example.org&to=nowhere.test": False,
        "from=user7@example.org&to=user8@example.org": False,
        "from=far8.test&to=far7.test": False,
        "q=example.org&until=2001-01-01": False,
    }
    return {f"/search?{query}": has_hits for query, has_hits in queries.items()}


def _undated(path: str) -> str:
    """The engines may be measured on different days."""
    return re.sub(r"\d{4}-\d\d-\d\d", "DAY", path)


def _fill_history(server: pepsi.Pepsi, messages: int, accounts: int, now: int) -> None:
    """Odd messages go out, and even ones come in. Two in a hundred are Cy's."""
    user = (
        f"CASE WHEN i % 100 < 2 THEN '{CY}' ELSE 'user' || (i % {accounts}) || '@example.org' END"
    )
    other = "'friend' || (i % 50021) || '@far' || (i % 997) || '.test'"
    step = DAYS * DAY_MS // messages
    parties = f"""SELECT i, {now - DAYS * DAY_MS} + i * CAST({step} AS BIGINT) AS at,
        CASE WHEN i % 2 = 1 THEN {user} ELSE {other} END AS sender,
        CASE WHEN i % 2 = 1 THEN {other} ELSE {user} END AS recipient,
        CASE WHEN i % 2 = 1 THEN 'true' ELSE 'false' END AS submitted FROM n"""
    accepted = """'[{"at":' || at || ',"kind":"accepted","from":"' || sender || '","to":["'
        || recipient || '"],"text":"4096 bytes from client.test","submitted":'
        || submitted || '}]'"""
    passed = """{"at":' || at || ',"kind":"passed","stage":"init","text":"next"},"""
    delivered = f"""'[{{"at":' || at || ',"kind":"noted","subject":"Subject ' || i || '"}},
        {passed * 6}{{"at":' || at || ',"kind":"delivered","stage":"out","to":["' || recipient
        || '"],"text":"250 2.0.0 queued"}},{{"at":' || at || ',"kind":"finished"}}]'"""
    last_terms = "'\n' || recipient || '\nid' || i || '@ids.test\n'"
    entries = ((1, f"'\n' || sender || {last_terms}", accepted), (2, last_terms, delivered))
    kind = "JSON" if server.database else "TEXT"
    for first in range(1, messages + 1, MESSAGES_PER_INSERT):
        last = min(first + MESSAGES_PER_INSERT - 1, messages)
        for version, terms, events in entries:
            server.sql(
                f"""INSERT INTO history (queue_id, version, at, terms, events)
                    {numbers(first, last)}
                    SELECT i, {version}, at, {terms}, CAST({events} AS {kind}) FROM ({parties}) m"""
            )
    server.sql(
        "INSERT INTO history_unindexed (queue_id, version) SELECT queue_id, version FROM history"
    )
    server.sql(f"UPDATE counter SET last = last + {messages} WHERE name = 'queue'")
    server.sql("UPDATE account SET created_at = 0")
