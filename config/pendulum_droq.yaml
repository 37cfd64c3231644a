# DroQ, for slow robots: 20 critic updates for each transition.
env: Pendulum-v1
algorithm: droq
robots: 4
total_transitions: 3000
hyperparameters:
  learning_rate: 1e-3
  policy_kwargs: {net_arch: [64, 64]}
