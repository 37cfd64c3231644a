# DQN from images, with SB3's convolutional network.
env: ros_offpolicy/PixelReach-v0
algorithm: dqn
robots: 4
total_transitions: 12000
hyperparameters:
  buffer_size: 20000
  gamma: 0.9
  learning_rate: 5e-4
  learning_starts: 1000
  target_update_interval: 200
  exploration_fraction: 0.4
  policy_kwargs: {features_extractor_kwargs: {features_dim: 64}}
