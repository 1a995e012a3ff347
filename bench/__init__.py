"""Measures Pepsi's speed and memory; run it with scripts/bench."""
