"""What the apprentice and the success classifier see in cameras' frames, learned for the task."""
