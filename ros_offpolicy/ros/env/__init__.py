"""RosEnv and the topic environment: sensors in, commands out."""
