"""What robots and the learner agree on: settings, spaces, transitions and the wire format."""
