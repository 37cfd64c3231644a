"""Reaching a running fleet, for `status`, `control` and the console."""
