"""Networks, losses and replay, in torch and numpy alone."""
