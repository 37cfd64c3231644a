"""What a robot's YAML means, for live robots, bags and datasets alike. It imports neither rclpy nor torch."""
