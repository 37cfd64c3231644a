"""The process that alone commands a robot, and stops it when the acting process cannot."""
