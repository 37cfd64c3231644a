# The demo: four simulated pendulums. A mean return of -200 or better counts as solved.
env: Pendulum-v1
algorithm: sac
robots: 4
total_transitions: 20000
hyperparameters:
  learning_rate: 1e-3
  policy_kwargs: {net_arch: [64, 64]}
