"""Injects faults into a loaded Pepsi, and accounts for every message; see docs/faults.md."""
