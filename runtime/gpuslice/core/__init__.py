"""Requests, the ledger, placement and time shares: decisions with no I/O."""
