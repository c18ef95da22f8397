# How many rankings does the lander need, when it has no reward to learn from?
settings:
  preset: preferences
  demos: novice
search:
  max_queries: {grid: [5, 10, 20, 30, 50]}
objective: final_return
seeds: 5
confirm_seeds: 5
