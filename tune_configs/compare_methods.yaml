# Did the rankings help? Each arm gets the same small grid; benchmarks/four_arms.py then runs each
# arm's best on fresh seeds.
settings:
  feedback: bonus
  demos: novice
  steps: 40_000
  eval_interval: 2_000
arms:
  no interventions: {feedback: none}
  oracle rankings: {teacher: oracle}
  random ranks: {teacher: random}
  same episodes, no ranks: {bonus: 0}
  reward model mixed in:
    feedback: reward-model
    reward_model: linear
    only_as_needed: false
    max_queries: 3
    intervention_steps: [1_024, 2_048, 3_072]
search:
  offline_loss_fade_steps: {grid: [10_000, 30_000]}
  updates_per_step: {grid: [0.25, 0.5]}
seeds: 4
first_seed: 2_000
confirm_seeds: 0
