# CrossQ: batch normalisation in place of target networks.
env: Pendulum-v1
algorithm: crossq
robots: 4
total_transitions: 10000
hyperparameters:
  policy_delay: 2
  policy_kwargs: {net_arch: [64, 64]}
