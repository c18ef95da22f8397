"""Faster ways to run an update. All use of torch's private parts is here."""
