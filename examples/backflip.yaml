# Run from the top of the repository: rlhf-ray train --config examples/backflip.yaml
# To rank the clips yourself, add: --teacher human
preset: preferences
env: Hopper-v5
env_kwargs: {terminate_when_unhealthy: false}
max_episode_steps: 375  # three seconds
teacher: examples.backflip:teacher
instructions: Prefer one backflip, high in the air, that ends standing up.
max_queries: 25
