# When should six rankings be asked for? Sized for roughly an hour on two cores.
settings:
  feedback: bonus
  demos: novice
  steps: 30_000
  eval_interval: 2_000
  offline_probe_episodes: 0
search:
  first_intervention: {range: [64, 8_192], log: true}
  interventions: {choice: [1, 2, 3, 6]}
  intervention_gap: {range: [256, 4_096], log: true}
  intervention_gap_growth: {choice: [1, 2]}
  intervention_updates: {range: [16, 400], log: true}
hold_equal: {queries: 6, offline_updates: 3_000}
algorithm: optuna
samples: 160
seeds: 8
first_seed: 3_000
asha: true
confirm_seeds: 20
