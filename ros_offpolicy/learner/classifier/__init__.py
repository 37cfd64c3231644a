"""`ros-offpolicy classifier`: a success detector, learned from marked episodes."""
