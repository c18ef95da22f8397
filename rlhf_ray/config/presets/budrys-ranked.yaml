# Budrys (2023), experiment 3: the same pretraining, then three ranked interventions.
preset: budrys-pretrained
feedback: bonus
intervention_steps: [25_000, 50_000, 75_000]
clips_per_query: 5
query_epsilons: [0.05, 0.1, 0.2, 0.3, 0.5]
bonus: 100
intervention_updates: 1_000_000
intervention_data: latest
epsilon_decay_steps: 700_000
