"""A rosbag2 recording, replayed through the readers and the reward of a topic environment. It needs no ROS."""
