# When should ten rankings be asked for, where the lander is paid only for landing between the flags?
# Run it from a clone's root, as the wrapper and the simulated viewer are in benchmarks/.
settings:
  demos: novice
  wrappers: ["benchmarks.joined:PaidForLanding"]
  reward_threshold: 0.8
  teacher: benchmarks.joined:landing_viewer
  max_queries: 10
  steps: 40_000
  offline_probe_episodes: 0
search:
  first_intervention: {grid: [0, 10_000]}
  intervention_gap: {grid: [32, 512, 2_048]}
seeds: 6
first_seed: 3_000
confirm_seeds: 10
