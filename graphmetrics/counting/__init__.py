"""Holds states on the CPU, and runs their update and merge graphs."""
