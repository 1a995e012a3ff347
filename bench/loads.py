"""The loads, by name."""

from dataclasses import dataclass

KIB = 1024


@dataclass(frozen=True)
class Load:
    """What the clients send, and what the server does with it before relaying it."""

    title: str
    messages: int
    size: int = 4 * KIB
    connections: int = 20
    sender: str = "ada@example.org"
    recipient: str = "bo@sink.test"
    connection_per_message: bool = False
    signed: bool = False
    # Pepsi only: Postfix has no counterpart, and relays as usual.
    advancing_stages: int = 0
    # Pepsi only: it signs and encrypts with OpenPGP.
    encrypted: bool = False
    # Pepsi only: it looks up each domain's mail exchanger instead of using a smarthost.
    by_mx: bool = False
    # Pepsi only: the clients are strangers, whose mail meets check-whitelist and secretary.
    gated: bool = False
    # Pepsi only: the pipeline starts with the list stage.
    listed: bool = False


LOADS = {
    "relay": Load("4 KiB, 20 connections", 10_000),
    "stages": Load("the same through 8 stages that only advance", 10_000, advancing_stages=8),
    "dkim": Load("4 KiB, 20 connections, signed with RSA-2048", 5_000, signed=True),
    "encrypt": Load("4 KiB, signed and encrypted with Curve25519", 3_000, encrypted=True),
    "reconnect": Load("a new connection per message", 5_000, connection_per_message=True),
    "serial": Load("one connection", 2_000, connections=1),
    "large": Load("1 MiB messages", 300, size=1024 * KIB),
}
