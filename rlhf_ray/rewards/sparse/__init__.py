"""The reward model that explains rankings with a few terms from a large vocabulary."""
