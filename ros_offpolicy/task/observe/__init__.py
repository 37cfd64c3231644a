"""From messages to an observation."""
