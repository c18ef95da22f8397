"""What is said of data in a format that isn't read."""

READABLE = (
    "RLlib JSON (UTF-8, one SampleBatch a line; plain, gzipped or zipped), RLlib Parquet, "
    "or a Minari dataset"
)


def other_format(difference: str = "") -> str:
    """The file may be sound, so this never advises editing it."""
    return f"this format isn't read{difference and f' ({difference})'}. Give {READABLE}"
