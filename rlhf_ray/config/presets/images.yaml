# The defaults for image observations, after Mnih et al. (2015) and Hessel et al. (2018).
hidden_sizes: [512]
batch_size: 32
learning_rate: 2.5e-4
epsilon_decay_steps: 50_000
eval_interval: 5_000
finalist_episodes: 4
