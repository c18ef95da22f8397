"""Building, playing and filming Gymnasium envs."""
