# The defaults for a Discrete observation. One state says nothing about the next, so each must be
# explored for itself, and a random step's reward mustn't leak into the steps before it.
hidden_sizes: [64]
n_step: 1
gamma: 0.95
tau: 1
random_action_steps: 1
epsilon_decay_steps: 50_000
