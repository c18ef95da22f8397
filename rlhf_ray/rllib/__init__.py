"""The loop, its learners and its runners, as RLlib's classes."""
