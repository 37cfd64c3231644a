# D4PG: a categorical critic, n-step returns and prioritised replay.
env: Pendulum-v1
algorithm: d4pg
robots: 4
total_transitions: 15000
hyperparameters:
  gamma: 0.98
  v_min: -600  # about the worst discounted return
  v_max: 0
  n_steps: 5
  prioritized_replay: true
  learning_starts: 1000
  noise_type: normal
  noise_std: 0.2
  policy_kwargs: {net_arch: [64, 64]}
