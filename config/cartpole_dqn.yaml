# DQN on CartPole. A mean return of 475 or more counts as solved.
env: CartPole-v1
algorithm: dqn
robots: 4
total_transitions: 50000
hyperparameters:
  learning_rate: lin_1e-3
  batch_size: 128
  learning_starts: 1000
  n_steps: 3
  target_update_interval: 250
  exploration_fraction: 0.2
  exploration_final_eps: 0.04
  policy_kwargs: {net_arch: [128, 128]}
