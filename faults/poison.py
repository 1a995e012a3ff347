#!/usr/bin/env python3
"""A custom stage that aborts the Pepsi process which hands it a message for `poison@`."""

import json
import os
import signal
import sys
from pathlib import Path

if __name__ == "__main__":
    for line in sys.stdin:
        request, parent = json.loads(line), os.getppid()
        if not any(to.startswith("poison@") for to in request["rcpt_to"]):
            print('{"outcome": "advance"}', flush=True)
        # An orphan's parent is not Pepsi, whose command line has the trial's folder.
        elif request["options"]["MARK"] in Path(f"/proc/{parent}/cmdline").read_text():
            os.kill(parent, signal.SIGABRT)
