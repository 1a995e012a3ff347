"""Three nodes on one PostgreSQL. Each scenario returns what it injected."""

import signal
import time
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial

from . import letters, postgres
from .letters import Letter
from .node import Node
from .peers import DatabaseProxy
from .postgres import Postgres
from .trial import DAY, SHORT_LEASE, Trial, require

NODES = 3


def start(trial: Trial, options: Mapping[str, str] | None = None) -> None:
    while len(trial.nodes) < NODES:
        trial.add_node(options)


def calm(trial: Trial) -> str:
    # With narrow lanes, rows wait in the database, where the nodes compete for them.
    start(trial, {"stage-out.CONCURRENCY": "1", "stage-deliver.CONCURRENCY": "1"})
    trial.allows_duplicates = False
    with trial.load():
        trial.let_pass(trial.sizes.messages)
    return "none"


def node_killed(trial: Trial) -> str:
    start(trial, SHORT_LEASE)
    with trial.load():
        for _ in range(trial.sizes.rounds):
            node = trial.dice.choice(trial.nodes)
            _lose(trial, node, node.kill, node.start)
    return f"{trial.sizes.rounds} kills"


def node_frozen(trial: Trial) -> str:
    start(trial, SHORT_LEASE)
    with trial.load():
        for _ in range(trial.sizes.rounds):
            node = trial.dice.choice(trial.nodes)
            send = node.process.send_signal
            _lose(trial, node, partial(send, signal.SIGSTOP), partial(send, signal.SIGCONT))
    return f"{trial.sizes.rounds} freezes past the lease"


def node_cut_off(trial: Trial) -> str:
    proxy = trial.stack.enter_context(DatabaseProxy(trial.database.port))
    node = trial.add_node({"pepsi.DATABASE": postgres.url(proxy.port), **SHORT_LEASE})
    start(trial, SHORT_LEASE)
    with trial.load():
        for _ in range(trial.sizes.rounds):
            _lose(trial, node, proxy.connected.clear, proxy.connected.set)
    return f"{trial.sizes.rounds} partitions past the lease"


def failover(trial: Trial) -> str:
    primary = trial.database
    standby = Postgres(trial.disk / "standby", trial.folder / "standby.log", primary)
    trial.stack.enter_context(standby).start()
    primary.configure("synchronous_standby_names", "*")
    state = "SELECT sync_state FROM pg_stat_replication"
    trial.wait("the standby", lambda: primary.sql(state) == "sync", pause=0.1)
    # The standby comes first, so the nodes have to pass it over until it is promoted.
    start(trial, {"pepsi.DATABASE": postgres.url(standby.port, primary.port), **SHORT_LEASE})
    with trial.load():
        trial.let_pass(trial.sizes.messages // 2)
        primary.kill()
        require(standby.sql("SELECT pg_promote()") == "t", "the standby was not promoted")
        for node in trial.nodes:
            _wait_until_it_accepts(trial, node)
        trial.let_pass(trial.sizes.messages // 2)
    return "1 crash of the primary"


def periodic_jobs(trial: Trial) -> str:
    """Each day gives cause for a digest of held mail, a summary and a TLS report."""
    to_noon = DAY // 2 - int(time.time()) % DAY
    trial.set_clock(to_noon)
    start(trial)
    trial.allows_duplicates, trial.allows_failed_rows = False, True
    jobs = (letters.GATED, letters.ADA, "tls@a.far.test")

    def sent() -> Counter[str]:
        trial.collect_maildirs()
        return Counter(mailbox for mailbox, _ in trial.ledger.notices)

    def pass_midnight(day: int) -> None:
        held = partial(letters.stranger, vouched=False)
        for node in trial.nodes:
            trial.submit(node, lambda n: Letter(n, held(n), [letters.GATED]))
            trial.submit(node, lambda n: Letter(n, letters.BO, ["ro@reported.test"]))
        first = min(row["id"] for row in trial.settle())
        trial.sql(f"UPDATE workqueue SET status = 'failed', hold = NULL WHERE id = {first}")
        trial.set_clock(to_noon + day * DAY)
        trial.wait("the jobs", lambda: all(sent()[job] >= day for job in jobs), pause=0.1)
        # Time for every node to look again.
        time.sleep(3)
        trial.settle()
        require(sent() == dict.fromkeys(jobs, day), f"after {day} days: {trial.ledger.notices}")

    for day in range(1, trial.sizes.rounds + 1):
        pass_midnight(day)
    return f"{trial.sizes.rounds} midnights, each with one digest, summary and TLS report"


def _lose(trial: Trial, node: Node, fault: Callable[[], None], cure: Callable[[], None]) -> None:
    """The others must take over the node's deliveries and carry on, and it must come back."""
    lease = f"SELECT id FROM node WHERE name LIKE '% pid {node.process.pid}'"
    running = "SELECT MIN(owner) FROM workqueue WHERE status = 'running' AND owner IN"
    owner = ""

    def is_delivering() -> bool:
        nonlocal owner
        return bool(owner := trial.sql(f"{running} ({lease})"))

    trial.remote.answering.clear()
    trial.let_pass(20)
    trial.wait("deliveries under way", is_delivering, pause=0.1)
    fault()
    trial.remote.answering.set()
    remains = f"{lease} UNION ALL {running} ({owner})"
    trial.wait("the takeover", lambda: not trial.sql(remains), pause=0.2)
    trial.let_pass(30)
    cure()
    trial.wait(
        "a new lease", lambda: trial.sql("SELECT COUNT(*) FROM node") == f"{NODES}", pause=0.2
    )
    _wait_until_it_accepts(trial, node)


def _wait_until_it_accepts(trial: Trial, node: Node) -> None:
    trial.submit(node, lambda number: Letter(number, letters.ADA, [letters.BO]))
