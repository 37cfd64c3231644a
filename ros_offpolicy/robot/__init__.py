"""The robot side, free of ROS and torch: acting, exploring, safety and delivery."""
