"""What is said of data in a format that isn't read."""

READABLE = (
    "RLlib JSON (UTF-8, one SampleBatch a line), .parquet, .arrow, .npz, .h5 or .csv, "
    "or a Minari dataset"
)
PICKLE = """it is a pickle, which can run code, so it isn't opened. If you trust it, convert it:
    import pickle, numpy as np
    episodes = pickle.load(open(FILE, "rb"))  # for others than imitation's, change the names
    for number, each in enumerate(episodes):
        dones = np.arange(len(each.acts)) == len(each.acts) - 1 if each.terminal else 0 * each.rews
        np.savez(f"demos/{number}.npz", obs=each.obs, acts=each.acts, rews=each.rews, dones=dones)
Make the folder demos first, and then give that"""


def other_format(difference: str = "") -> str:
    """The file may be sound, so this never advises editing it."""
    return f"this format isn't read{difference and f' ({difference})'}. Give {READABLE}"
