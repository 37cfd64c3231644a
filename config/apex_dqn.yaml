# Ape-X DQN: prioritised replay, 3-step returns, and a fixed epsilon for each robot, from 0.4 down to 0.4^8.
env: CartPole-v1
algorithm: dqn
robots: 8
total_transitions: 50000
hyperparameters:
  prioritized_replay: true
  n_steps: 3
  exploration_initial_eps: 0.4
  exploration_final_eps: 0.4
  exploration_spread: 7
  learning_rate: lin_1e-3
  batch_size: 128
  learning_starts: 1000
  target_update_interval: 250
  policy_kwargs: {net_arch: [128, 128]}
