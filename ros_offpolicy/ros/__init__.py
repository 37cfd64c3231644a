"""Everything that touches rclpy: topics, parameters, ROS environments and the nodes."""
