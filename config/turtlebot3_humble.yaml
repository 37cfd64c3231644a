# A TurtleBot3 Burger on ROS 2 Humble, whose base takes Twist: drive forward without touching anything.
# Names and limits are from ROBOTIS's turtlebot3 (humble branch) and its lidar drivers. For a Waffle, the limits are 0.26 and 1.82.
# Tested against a stand-in that follows that source, not against a TurtleBot3. Read docs/safety.md first:
# this base keeps its last command for ever.
env: ros_offpolicy/Topics-v0
topic_namespace: /
env_kwargs:
  rate: 5  # the lidar's
  sensor_timeout: 0.6
  max_episode_steps: 200
  observations:
    # The LDS-01 gives 0 beyond 3.5 m, and also within 0.12 m. An episode ends at 0.2 m, so 0 is taken as open space.
    - {topic: scan, type: sensor_msgs/msg/LaserScan, size: 24, low: 0, high: 3.5, no_return: high}
    - {topic: odom, type: nav_msgs/msg/Odometry, field: twist.twist.linear.x}
    - {topic: odom, type: nav_msgs/msg/Odometry, field: twist.twist.angular.z}
  action:
    topic: cmd_vel
    type: geometry_msgs/msg/Twist
    fields: [linear.x, angular.z]
    low: [0, -2.84]
    high: [0.22, 2.84]
  max_action_change: [0.1, 0.64]  # within the accelerations of its Nav2 settings
  reward: {function: "ros_offpolicy.envs.driving:roam"}
  terminated: {function: "ros_offpolicy.envs.driving:too_close"}
  reset: manual
  teleop: {topic: teleop}  # start a teleoperation node with -r cmd_vel:=teleop
total_transitions: 20000
hyperparameters:
  gamma: 0.97
  learning_starts: 300
  policy_kwargs: {net_arch: [64, 64]}
