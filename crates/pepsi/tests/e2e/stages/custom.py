#!/usr/bin/env python3
"""A worker that does what the subject says, or else answers with the body."""

import json
import os
import subprocess
import sys
from pathlib import Path

for line in sys.stdin:
    request = json.loads(line)
    file = Path(request["message"])
    header, body = file.read_text().split("\n\n", 1)
    seen = {"request": request, "pid": os.getpid(), "uid": os.getuid()}
    answer = json.dumps({"outcome": "advance", "state": seen})
    if "Subject: crash" in header:
        sys.exit("this is too much")
    elif "Subject: hang" in header:
        child = subprocess.Popen(["sleep", "600"])
        print(f"hanging with {os.getpid()} {child.pid} .", file=sys.stderr, flush=True)
        child.wait()
    elif "Subject: rewrite" in header:
        file.write_text("Subject: rewritten\n\nNew.\n")
        answer = json.dumps({"outcome": "advance", "rewritten": True, "state": seen})
    elif body.strip() and not request["released"] and "waited" not in request["state"]:
        answer = body.replace("\n", " ")
    print(answer, flush=True)
