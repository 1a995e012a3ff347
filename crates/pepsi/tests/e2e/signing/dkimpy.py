"""Lets dkimpy judge or seal a message. It takes keys from a file, and never asks the DNS.

Usage: dkim|arc|own-seal RECORDS MESSAGE, or seal RECORDS MESSAGE KEY_FILE SELECTOR DOMAIN.
RECORDS is the output of `pepsi dkim records --json`.
"""

import base64
import hashlib
import json
import re
import sys
from pathlib import Path

import dkim

action, records_file, message_file, *arguments = sys.argv[1:]
lines = Path(records_file).read_text().splitlines()
records = {record["name"]: record["text"].encode() for record in map(json.loads, lines)}
message = Path(message_file).read_bytes()


def look_up(name: bytes, timeout: int = 0) -> bytes | None:
    return records.get(name.decode().rstrip("."))


def signature_verdict(index: int) -> str:
    try:
        return "pass" if dkim.DKIM(message).verify(index, look_up) else "fail"
    except dkim.ValidationError:
        return "fail"


def seal_covers_only_its_set() -> bool:
    """RFC 8617 §5.1.2. dkimpy itself stops at cv=fail, without verifying that seal."""
    fields = dkim.canonicalization.Relaxed.canonicalize_headers(dkim.rfc822_parse(message)[0][:3])
    seal, signature, results = (name + b":" + value for name, value in fields)
    tags = dkim.util.parse_tag_value(fields[0][1])
    hashed = hashlib.sha256(results + signature + re.sub(rb"\bb=[^;]*", b"b=", seal))
    key = dkim.load_pk_from_dns(tags[b"s"] + b"._domainkey." + tags[b"d"], look_up)[0]
    return bool(dkim.crypto.RSASSA_PKCS1_v1_5_verify(hashed, base64.b64decode(tags[b"b"]), key))


if action == "dkim":
    count = sum(name.lower() == b"dkim-signature" for name, _ in dkim.DKIM(message).headers)
    print(*map(signature_verdict, range(count)), end="")
elif action == "arc":
    print((dkim.arc_verify(message, dnsfunc=look_up)[0] or b"fail").decode(), end="")
elif action == "own-seal":
    print("pass" if seal_covers_only_its_set() else "fail", end="")
else:
    key_file, selector, domain = arguments
    signer = (selector.encode(), domain.encode(), Path(key_file).read_bytes(), domain.encode())
    sys.stdout.buffer.write(b"".join(dkim.arc_sign(message, *signer)) + message)
