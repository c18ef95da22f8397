"""The view of `teach`: the ranking view, with the agent beside it."""
