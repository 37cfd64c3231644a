# Bring the simulated arm's tool to a target, by steps of its joints, with hindsight. Needs the extra `sim`.
env: ros_offpolicy/Topics-v0
env_kwargs:
  simulator: [python, -m, ros_offpolicy.ros.arm_simulator, --speed, 6]
  autostart: true  # never for a real robot
  use_sim_time: true
  clock_topic: clock
  rate: 10
  sensor_timeout: 2
  max_episode_steps: 25
  observations:
    - {topic: joint_states, type: sensor_msgs/msg/JointState, joints: [pan, shoulder, elbow, wrist], name: arm}
    - {topic: cartesian_motion_controller/current_pose, type: geometry_msgs/msg/PoseStamped, field: pose.position, key: achieved_goal}
    - {topic: target, type: geometry_msgs/msg/Point, latched: true, key: desired_goal}
  action:
    topic: forward_position_controller/commands
    type: std_msgs/msg/Float64MultiArray
    relative_to: arm
    low: -0.1
    high: 0.1
    limits: {low: [-0.8, 0.6, -2.3, 0.3], high: [0.8, 1.7, -0.8, 1.1]}
  reward: {function: "ros_offpolicy.envs.manipulation:reach_reward"}
  success: {function: "ros_offpolicy.envs.manipulation:reached"}
  reset: {home: [0, 1.0, -1.7, 0.7], speed: 2, tolerance: 0.05, service: reset}
real_time: false  # a simulator may be paused between episodes
robots: 2
total_transitions: 10000
hyperparameters:
  gamma: 0.9
  learning_rate: lin_2e-3
  learning_starts: 500
  normalize: {norm_reward: false}
  policy_kwargs: {net_arch: [64, 64]}
  replay_buffer_class: HerReplayBuffer
  replay_buffer_kwargs: {reward_function: "ros_offpolicy.envs.manipulation:goal_reward"}
