"""A run's folder: the journal, checkpoints and curves, and data in and out."""
