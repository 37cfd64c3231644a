# Drive the simulated base to its dock by choosing subgoals for a planner. Needs the extra `sim`.
# An action lasts from 1 to 30 ticks.
env: ros_offpolicy/Topics-v0
env_kwargs:
  simulator: [python, -m, ros_offpolicy.ros.base_simulator, --speed, 8]
  autostart: true  # never for a real robot
  use_sim_time: true
  clock_topic: clock
  rate: 5
  sensor_timeout: 2
  max_episode_steps: 150  # ticks
  observations:
    - {topic: scan, type: sensor_msgs/msg/LaserScan, field: ranges, size: 24, low: 0, high: 1.5}
    - {topic: odom, type: nav_msgs/msg/Odometry, function: "ros_offpolicy.envs.navigation:dock", size: 3}
    - {topic: odom, type: nav_msgs/msg/Odometry, field: pose.pose.orientation.yaw}
  action: {topic: cmd_vel, type: geometry_msgs/msg/Twist, fields: [linear.x, angular.z], low: [0, -2], high: [0.5, 2]}
  reward: {function: "ros_offpolicy.envs.navigation:reward"}
  terminated: {function: "ros_offpolicy.envs.navigation:ended"}
  success: {function: "ros_offpolicy.envs.navigation:docked"}
  reset: {service: reset}
real_time: false  # a simulator may be paused between episodes
robots: 4
total_transitions: 8000
updates_per_transition: 4
hyperparameters:
  env_wrapper: ros_offpolicy.envs.navigation:with_planner
  gamma: 0.99  # for each tick
  learning_rate: 1e-3
  learning_starts: 300
  policy_kwargs: {net_arch: [64, 64]}
