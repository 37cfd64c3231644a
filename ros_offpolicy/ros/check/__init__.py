"""What `check` measures of a robot's topics."""
