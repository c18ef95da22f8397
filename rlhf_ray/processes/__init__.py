"""Signals, and the processes that a command starts."""
