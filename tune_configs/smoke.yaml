# A search small enough to check an installation: under two minutes on two cores.
settings:
  env: CartPole-v1
  steps: 3_000
  eval_interval: 1_000
  eval_episodes: 10
search:
  first_intervention: {grid: [256, 1_024]}
  interventions: {grid: [1, 2]}
hold_equal: {queries: 2, offline_updates: 256}
objective: area
seeds: 2
confirm_seeds: 2
