"""Data sets as people keep them, read a few samples at a time."""
