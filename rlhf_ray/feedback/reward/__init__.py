"""Rewards learned from rankings."""
