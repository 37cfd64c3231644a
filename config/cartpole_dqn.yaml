# DQN on CartPole. A mean return of 475 or more counts as solved.
env: CartPole-v1
algorithm: dqn
robots: 4
total_transitions: 50000
updates_per_transition: 0.5
hyperparameters:
  learning_rate: lin_2.3e-3
  batch_size: 64
  learning_starts: 1000
  target_update_interval: 256
  exploration_fraction: 0.16
  exploration_final_eps: 0.04
  policy_kwargs: {net_arch: [256, 256]}
