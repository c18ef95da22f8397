"""Starting and joining Ray, and what fits on it."""
