#!/usr/bin/env python3
"""A custom stage: counts WORDS in the subject, and sends two or more to JUNK_STAGE."""

import json
import sys
from email import policy
from email.parser import BytesHeaderParser
from pathlib import Path

for line in sys.stdin:
    request = json.loads(line)
    options: dict[str, str] = request["options"]
    with Path(request["message"]).open("rb") as file:
        header = BytesHeaderParser(policy=policy.default).parse(file)
    subject = str(header.get("Subject", "")).lower()
    score = sum(word in subject for word in options["WORDS"].lower().split())
    answer: dict[str, object] = {"outcome": "advance", "state": {"score": score}}
    if score >= 2:
        answer |= {"outcome": "goto", "stage": options["JUNK_STAGE"]}
    print(json.dumps(answer), flush=True)
