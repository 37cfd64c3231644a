"""Making a run from transitions that no learner collected."""
