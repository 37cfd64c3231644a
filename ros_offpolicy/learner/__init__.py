"""The learner side, free of ROS: intake, journal, replay, pacing and the algorithms."""
