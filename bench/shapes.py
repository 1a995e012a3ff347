"""Messages that are large in one respect. Each function takes how large, and gives the message
without the fields that all have."""

import base64

SENTENCE = (
    "Grüße aus Köln: the quick brown fox jumps over the lazy dog, and runs home.\r\n".encode()
)
TEXT = b"Content-Type: text/plain; charset=utf-8\r\n\r\n" + SENTENCE
SIGNATURE = base64.b64encode(bytes(256))


def text(size: int) -> bytes:
    return TEXT + SENTENCE * (size // len(SENTENCE))


def empty_lines(count: int) -> bytes:
    return TEXT + b"\r\n" * count + SENTENCE


def one_line(size: int) -> bytes:
    return TEXT + b"word " * (size // 5) + SENTENCE


def html_tags(count: int) -> bytes:
    return b"Content-Type: text/html\r\n\r\n" + b"<div><b>&amp;" * count + SENTENCE


def fields(count: int) -> bytes:
    return _numbered(b"X-%d: a\r\n", count) + TEXT


def signed_fields(count: int) -> bytes:
    return b"Cc: a\r\n" * count + TEXT


def subject(words: int) -> bytes:
    return b"Subject:" + b" Re: [dev] =?utf-8?q?=C3=BC?=\r\n" * (words // 3) + TEXT


def unclosed_words(count: int) -> bytes:
    """Each is the start of an encoded word (RFC 2047) that never ends."""
    return b"Subject:" + b"=?aa?q?x" * count + b"\r\n" + TEXT


def addresses(count: int) -> bytes:
    return b"Cc: bo@example.net" + _numbered(b",\r\n a%d@example.net", count) + b"\r\n" + TEXT


def parameters(count: int) -> bytes:
    """Each is a continuation (RFC 2231) of a parameter of its own."""
    return b"Content-Type: text/plain" + _numbered(b";\r\n a%d*1=b", count) + b"\r\n\r\n" + SENTENCE


def parts(count: int) -> bytes:
    return nested(1, b"--0\r\n".join([TEXT] * count))


def nested(depth: int, inner: bytes = TEXT) -> bytes:
    opening = b"Content-Type: multipart/mixed; boundary=%d\r\n\r\n--%d\r\n"
    openings = (opening % (level, level) for level in range(depth))
    closings = (b"--%d--\r\n" % level for level in reversed(range(depth)))
    return b"".join([*openings, inner, *closings])


def enclosed(depth: int) -> bytes:
    return b"Content-Type: message/rfc822\r\n\r\n" * depth + TEXT


def dkim_signatures(count: int) -> bytes:
    tags = b"v=1; a=rsa-sha256; c=relaxed/relaxed; d=far.vouched.test; s=s%d; h=from; bh=AAAA; b="
    return _numbered(b"DKIM-Signature: " + tags + SIGNATURE + b"\r\n", count) + TEXT


def arc_sets(count: int) -> bytes:
    tags = b"a=rsa-sha256; d=far.vouched.test; s=s; b=" + SIGNATURE
    sets = (
        b"ARC-Seal: i=%d; cv=%b; %b\r\n" % (number, b"pass" if number > 1 else b"none", tags)
        + b"ARC-Message-Signature: i=%d; h=from; bh=AAAA; %b\r\n" % (number, tags)
        + b"ARC-Authentication-Results: i=%d; far.vouched.test; none\r\n" % number
        for number in range(count, 0, -1)
    )
    return b"".join(sets) + TEXT


def _numbered(pattern: bytes, count: int) -> bytes:
    return b"".join(pattern % number for number in range(count))
