"""The RLlib algorithm and its parts."""
