"""The loop and its parts. None of it needs Ray."""
