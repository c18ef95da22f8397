# Budrys (2023), experiment 2: offline DQN on demonstrations, then online.
preset: budrys-online
pretrain_updates: 2_000_000
offline_loss: td
offline_share: 0
epsilon_start: 0.7
