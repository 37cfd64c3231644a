# Ape-X DDPG: prioritised replay, 3-step returns, and action noise for each robot, from 0.4 down to 0.4^4.
env: Pendulum-v1
algorithm: ddpg
robots: 8
total_transitions: 15000
hyperparameters:
  prioritized_replay: true
  n_steps: 3
  noise_type: normal
  noise_std: 0.4
  exploration_spread: 3
  gamma: 0.98
  learning_starts: 1000
  policy_kwargs: {net_arch: [64, 64]}
