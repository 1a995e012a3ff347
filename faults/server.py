"""Faults of the process, its peers and its clock. Each scenario returns what it injected."""

import time
from itertools import product
from pathlib import Path

from . import clients, letters
from .letters import Letter
from .peers import MANNERS, MailExchanger, Milter
from .trial import DAY, Trial, require


def kills(trial: Trial) -> str:
    node, dice = trial.add_node(), trial.dice
    with trial.load():
        for count in range(1, trial.sizes.kills + 1):
            # Every tenth falls into the start, and the recovery from the one before.
            if count % 10 == 0:
                time.sleep(dice.uniform(0, 0.1))
            else:
                trial.let_pass(dice.randint(1, 8))
                time.sleep(dice.uniform(0, 0.02))
            require(node.is_running(), "the server ended by itself")
            node.start(wait=count % 10 != 9 or count == trial.sizes.kills)
    return f"{trial.sizes.kills} SIGKILLs"


def poison(trial: Trial) -> str:
    node = trial.add_node(_inserted("poison", PROGRAM=str(Path(__file__).with_name("poison.py"))))
    trial.allows_failed_rows = True
    aborts = 0

    def failed_rows() -> list[list[str]]:
        nonlocal aborts
        if not node.is_running():
            aborts += 1
            node.start(wait=False)
        return [row["rcpt_to"] for row in node.queue() if row["status"] == "failed"]

    def poison_once(count: int) -> None:
        trial.let_pass(5)
        to = ["poison@a.far.test"]
        trial.clients.send(node.port, lambda number: Letter(number, letters.ADA, to))
        trial.wait("the row to fail", lambda: len(failed_rows()) >= count, pause=0.1)
        require(failed_rows() == [to] * count, "another message failed with it")

    with trial.load():
        for count in range(1, trial.sizes.rounds + 1):
            poison_once(count)
    # Two in a row, and one more if the row is committed on its way, which starts the count anew.
    require(2 <= aborts / trial.sizes.rounds <= 3, f"the server was aborted {aborts} times")
    return f"{trial.sizes.rounds} messages, {aborts} aborts"


def dns_outage(trial: Trial) -> str:
    node = trial.add_node({"pepsi-dns.TIMEOUT": "1s", "pepsi-ingress.SENDER_CHECK_TIMEOUT": "1s"})
    trial.allows_duplicates = False

    def outage() -> None:
        with trial.without_dns():
            to = [f"ro@outage{len(trial.ledger.acknowledged)}.far.test"]
            trial.clients.send(node.port, lambda number: Letter(number, letters.ADA, to))
            trial.wait("a deferral", lambda: "deferred" in node.command("trace", *to), pause=0.3)
        trial.let_pass(20)

    with trial.load():
        for _ in range(trial.sizes.rounds):
            outage()
    return f"{trial.sizes.rounds} outages"


def milter_outage(trial: Trial) -> str:
    during_smtp, as_stage = (trial.stack.enter_context(Milter()) for _ in range(2))
    timeouts = {"COMMAND_TIMEOUT": "1s", "CONTENT_TIMEOUT": "1s"}
    socket = f"inet:{as_stage.port}@127.0.0.1"
    trial.add_node(
        {
            "pepsi-ingress.MILTERS": f"inet:{during_smtp.port}@127.0.0.1",
            **{f"pepsi-ingress.MILTER_{name}": value for name, value in timeouts.items()},
            **_inserted("filter", PROGRAM="milter", SOCKET=socket, RETRY="1s", **timeouts),
        }
    )
    trial.allows_duplicates = False
    faults = list(product((during_smtp, as_stage), Milter.STEPS, MANNERS))
    with trial.load():
        for milter, step, manner in faults:
            milter.misbehave(step, manner, trial.sizes.rounds)
            trial.wait(f"the milter to {manner} at {step}", milter.has_misbehaved)
        with as_stage.down():
            trial.let_pass(20)
        with during_smtp.down():
            trial.wait_for_refusals(20)
    return f"{len(faults) * trial.sizes.rounds} stalls and hang-ups, 2 outages"


def bad_servers(trial: Trial) -> str:
    trial.add_node({"stage-out.COMMAND_TIMEOUT": "2s", "stage-out.END_OF_DATA_TIMEOUT": "2s"})
    faults = list(product(MailExchanger.STEPS, MANNERS))
    with trial.load():
        for step, manner in faults:
            trial.remote.misbehave(step, manner, trial.sizes.rounds)
            trial.wait(f"the server to {manner} at {step}", trial.remote.has_misbehaved)
    return f"{len(faults) * trial.sizes.rounds} stalls and hang-ups"


def bad_clients(trial: Trial) -> str:
    node = trial.add_node({"pepsi-ingress.IDLE_TIMEOUT": "1s"})
    trial.allows_duplicates = False
    with trial.load():
        broken_off = [
            (step, trial.clients.break_off(node.port, step, stall=stall))
            for step, stall in product(clients.STEPS, (False, True))
        ]
    trial.settle()
    for step, number in broken_off:
        require(step == "dot" or not trial.ledger.has_arrived(number), f"sent on after {step}")
    return f"{len(broken_off)} stalls and hang-ups"


def clock_jumps(trial: Trial) -> str:
    trial.add_node()
    trial.allows_duplicates = False
    offsets = [
        sign * seconds
        for seconds in (90, 2 * 3600, 6 * DAY, 400 * DAY)
        for sign in (1, -1)
        for _ in range(trial.sizes.rounds)
    ]
    trial.dice.shuffle(offsets)
    with trial.load():
        for offset in offsets:
            trial.set_clock(offset)
            trial.let_pass(30)
        # A retry is due at a time of day, so those that were set in the future need it back.
        trial.set_clock(max(offsets))
    return f"{len(offsets)} jumps"


def _inserted(stage: str, **options: str) -> dict[str, str]:
    """The options that put a stage after the profile's first."""
    options["NEXT_STAGE"] = "settings"
    return {
        "stage-init.NEXT_STAGE": stage,
        **{f"stage-{stage}.{name}": value for name, value in options.items()},
    }
