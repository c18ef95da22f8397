# Run from the top of the repository: rlhf-ray train --config examples/hover.yaml
# To rank the clips yourself, add: --teacher human
preset: preferences
teacher: examples.hover:teacher
instructions: Prefer the lander that stays longest in the air, above the right-hand flag.
max_queries: 60
steps: 40_000
max_episode_steps: 300
