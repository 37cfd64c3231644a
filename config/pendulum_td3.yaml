# TD3 on Pendulum. It explores only through the action noise.
env: Pendulum-v1
algorithm: td3
robots: 4
total_transitions: 20000
hyperparameters:
  gamma: 0.98
  learning_starts: 1000
  noise_type: normal
  noise_std: 0.1
  policy_kwargs: {net_arch: [128, 128]}
