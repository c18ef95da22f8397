"""The owner's view."""
