# XQC at the sizes of its paper, with a constant learning rate. An update takes 40 times the arithmetic of the default.
env: Pendulum-v1
algorithm: xqc
robots: 4
total_transitions: 20000
updates_per_transition: 2
hyperparameters:
  learning_rate: 3e-4
  learning_starts: 5000
  batch_size: 256
  tau: 0.005
  policy_delay: 3
  ent_coef: auto_0.01
  target_entropy: -0.5  # minus half the action's size
  policy_kwargs: {net_arch: {pi: [256, 256, 256, 256], qf: [512, 512, 512, 512]}, n_atoms: 101}
