"""Settings by group, reading them, and presets."""
