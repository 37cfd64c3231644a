"""From an action to commands within all limits, and back."""
