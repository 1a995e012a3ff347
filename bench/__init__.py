"""Measures Pepsi and Postfix by turns on the same loads; run it with scripts/bench."""
