"""Runs that no learner collected: `ros-offpolicy import` and `write_transitions`."""
