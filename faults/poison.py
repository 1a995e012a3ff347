#!/usr/bin/env python3
"""A custom stage that aborts the Pepsi process which hands it a message for `poison@`."""

import json
import os
import signal
import sys

if __name__ == "__main__":
    pepsi = os.getppid()
    for line in sys.stdin:
        if not any(to.startswith("poison@") for to in json.loads(line)["rcpt_to"]):
            print('{"outcome": "advance"}', flush=True)
        elif os.getppid() == pepsi:
            os.kill(pepsi, signal.SIGABRT)
