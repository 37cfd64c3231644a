# Hindsight experience replay, on a goal that exploration almost never finds.
env: ros_offpolicy/SparseReach-v0
algorithm: sac
robots: 4
total_transitions: 15000
hyperparameters:
  gamma: 0.95
  learning_rate: 1e-3
  policy_kwargs: {net_arch: [64, 64]}
  replay_buffer_class: HerReplayBuffer
  replay_buffer_kwargs:
    reward_function: ros_offpolicy.envs.reach:reach_reward
