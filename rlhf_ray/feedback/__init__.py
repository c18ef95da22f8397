"""Queries, answers and their store; teachers; choosing queries."""
