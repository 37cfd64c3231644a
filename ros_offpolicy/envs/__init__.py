"""Gymnasium wrappers and example tasks."""
