"""The commands, the processes that they start, and the terminal display."""
