"""A run's folder, and everything that goes in or out of it. It imports neither rclpy nor torch."""
