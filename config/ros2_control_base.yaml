# A base under ros2_control's diff_drive_controller: drive in a circle of 0.5 m round where odometry began.
# It has no lidar, so it needs 2 m of free floor on every side. Read docs/safety.md first.
# Names and limits are from DiffBot, example 2 of ros2_control_demos (jazzy branch), which remaps ~/cmd_vel to /cmd_vel.
# Without that remapping, the topic is <controller>/cmd_vel. Tested against Jazzy's controller on mock hardware.
env: ros_offpolicy/Topics-v0
topic_namespace: /
env_kwargs:
  rate: 5
  max_episode_steps: 200
  observations:
    - {topic: diffbot_base_controller/odom, type: nav_msgs/msg/Odometry, function: "ros_offpolicy.envs.navigation:dock", size: 3}
    - {topic: diffbot_base_controller/odom, type: nav_msgs/msg/Odometry, field: twist.twist.linear.x}
    - {topic: diffbot_base_controller/odom, type: nav_msgs/msg/Odometry, field: twist.twist.angular.z}
  action:
    topic: cmd_vel
    type: geometry_msgs/msg/TwistStamped
    fields: [linear.x, angular.z]
    low: [-0.3, -1]  # the controller allows 1 m/s
    high: [0.3, 1]
  reward: {function: "ros_offpolicy.envs.driving:circle"}
  terminated: {function: "ros_offpolicy.envs.driving:strayed"}
  reset: manual  # drive it back, or restart the controller: carrying it does not move its odometry
  teleop: {topic: teleop}
total_transitions: 10000
hyperparameters:
  gamma: 0.97
  learning_starts: 300
  policy_kwargs: {net_arch: [64, 64]}
