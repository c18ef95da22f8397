"""Queries, answers, teachers, and the rewards made from them."""
