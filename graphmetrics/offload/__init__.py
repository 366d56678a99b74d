"""Counts on other providers, which must first prove exact. Loaded only when one is chosen."""
