"""Replay, and demonstrations."""
