# Drive the simulated base to its dock by velocity commands. Needs the extra `sim`.
env: ros_offpolicy/Topics-v0
env_kwargs:
  simulator: [python, -m, ros_offpolicy.ros.base_simulator, --speed, 8]
  autostart: true  # never for a real robot
  use_sim_time: true
  clock_topic: clock
  rate: 5
  sensor_timeout: 2
  max_episode_steps: 100
  observations:
    - {topic: scan, type: sensor_msgs/msg/LaserScan, field: ranges, size: 24, low: 0, high: 1.5}
    - {topic: odom, type: nav_msgs/msg/Odometry, function: "ros_offpolicy.envs.navigation:dock", size: 3}
    - {topic: odom, type: nav_msgs/msg/Odometry, field: twist.twist.linear.x}
    - {topic: odom, type: nav_msgs/msg/Odometry, field: twist.twist.angular.z}
  action: {topic: cmd_vel, type: geometry_msgs/msg/Twist, fields: [linear.x, angular.z], low: [0, -2], high: [0.5, 2]}
  reward: {function: "ros_offpolicy.envs.navigation:reward"}
  terminated: {function: "ros_offpolicy.envs.navigation:ended"}
  success: {function: "ros_offpolicy.envs.navigation:docked"}
  reset: {service: reset}
real_time: false  # a simulator may be paused between episodes
robots: 3
total_transitions: 30000
hyperparameters:
  gamma: 0.97
  learning_rate: lin_1e-3
  learning_starts: 1000
  n_steps: 2
  normalize: {norm_reward: false}
  policy_kwargs: {net_arch: [128, 128]}
