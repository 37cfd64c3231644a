"""Who is connected, what is acknowledged, and what is rejected."""
