# Budrys (2023), experiment 1: plain DQN.
steps: 10_000_000
stop_when_solved: false
feedback: none

hidden_sizes: [256, 256]
activation: relu
layer_norm: false
dueling: false
observation_scaling: pixel  # as published, although the observations aren't pixels

double: false
n_step: 1
action_gap: 0
gamma: 0.99
reward_scale: 1
optimizer: rmsprop
learning_rate: 2.5e-4
batch_size: 32
updates_per_step: 1
learning_starts: 1_000
target_update_interval: 2_500
tau: 1
policy_average_updates: 0
buffer_size: 1_000_000

epsilon_start: 1.0
epsilon_end: 0.1
epsilon_decay_steps: 1_000_000
epsilon_spread: 1
random_action_steps: 1
eval_interval: 5_000
