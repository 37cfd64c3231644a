# As joint_arm_lift, but the policy sees the cube only through two cameras. Needs the extra `sim`.
# Record demonstrations by its leader first: docs/arms.md has the commands.
env: ros_offpolicy/Topics-v0
env_kwargs:
  simulator: [python, -m, ros_offpolicy.ros.joint_arm_simulator]
  autostart: true  # never for a real robot
  use_sim_time: true
  clock_topic: clock
  rate: 30
  sensor_timeout: 2
  max_episode_steps: 240
  observations:
    - topic: joint_states
      type: sensor_msgs/msg/JointState
      joints: [shoulder_pan, shoulder_lift, elbow_flex, wrist_flex, wrist_roll, gripper]
    - {topic: front_camera/image_raw, type: sensor_msgs/msg/Image, size: [96, 96], name: front}
    - {topic: wrist_camera/image_raw, type: sensor_msgs/msg/Image, size: [96, 96], name: wrist}
  signals: [{topic: object_pose, type: geometry_msgs/msg/PoseStamped}]  # only to tell success
  action:
    topic: forward_position_controller/commands
    type: std_msgs/msg/Float64MultiArray
    joints: [shoulder_pan, shoulder_lift, elbow_flex, wrist_flex, wrist_roll, gripper]
    low: [-1.92, -1.75, -1.69, -1.66, -2.74, -0.17]
    high: [1.92, 1.75, 1.69, 1.66, 2.84, 1.75]
  success: {function: "ros_offpolicy.envs.manipulation:lifted"}
  reset: {home: [0, -0.6, 0.6, 1.2, 0, 1.2], speed: 1, service: reset}
  teleop: {topic: leader/joint_states, type: sensor_msgs/msg/JointState}
total_transitions: 25000
