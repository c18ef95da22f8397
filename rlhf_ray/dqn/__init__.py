"""The network, the policy, losses and the update."""
