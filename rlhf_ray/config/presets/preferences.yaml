# Learn from rankings alone: the env's reward reaches nothing but the logs.
feedback: reward-model
env_reward_weight: 0
steps: 60_000
eval_interval: 5_000
input_decay: 1
