# Lift a cube with the simulated arm, by Cartesian steps and a gripper. Needs the extra `sim`.
# Only success is rewarded, so it needs a person on `joy` who takes over now and then.
env: ros_offpolicy/Topics-v0
env_kwargs:
  simulator: [python, -m, ros_offpolicy.ros.arm_simulator]
  autostart: true  # never for a real robot
  use_sim_time: true
  clock_topic: clock
  rate: 10
  sensor_timeout: 2
  max_episode_steps: 40
  observations:
    - {topic: cartesian_motion_controller/current_pose, type: geometry_msgs/msg/PoseStamped, field: pose.position, name: tool}
    - {topic: object_pose, type: geometry_msgs/msg/PoseStamped, field: pose.position}
    - {topic: joint_states, type: sensor_msgs/msg/JointState, joints: [finger]}
  action:
    - topic: cartesian_motion_controller/target_frame
      type: geometry_msgs/msg/PoseStamped
      relative_to: tool
      low: -0.02
      high: 0.02
      limits: {low: [0.25, -0.08, 0.02], high: [0.41, 0.08, 0.12]}
    - {topic: gripper_controller/commands, type: std_msgs/msg/Float64MultiArray, low: 0, high: 0.04, stop: hold}
  success: {function: "ros_offpolicy.envs.manipulation:lifted"}
  terminated: {function: "ros_offpolicy.envs.manipulation:lifted"}
  reset: {home: [0.33, 0, 0.1, 0.04], speed: 0.3, service: reset}
  # An Xbox pad: the left stick moves it over the table, the right stick up and down, and the right trigger grips.
  teleop: {topic: joy, type: sensor_msgs/msg/Joy, axes: [1, 0, 4, 5], enable_button: 4, success_button: 0, stop_button: 1}
total_transitions: 6000
updates_per_transition: 2
hyperparameters:
  gamma: 0.92
  n_steps: 3
  learning_rate: 1e-3
  learning_starts: 300
  batch_size: 128
  ent_coef: auto_0.01
  target_entropy: -6
  normalize: {norm_reward: false}
  policy_kwargs: {net_arch: [128, 128]}
