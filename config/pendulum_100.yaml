# One simulator with 100 agents: a Gymnasium vector environment in a single node.
env: gymnasium:make_vec
env_kwargs: {id: Pendulum-v1, num_envs: 100}
algorithm: sac
robots: 1
total_transitions: 100000
updates_per_transition: 0.15
hyperparameters:
  learning_rate: 1e-3
  learning_starts: 2000
  policy_kwargs: {net_arch: [64, 64]}
