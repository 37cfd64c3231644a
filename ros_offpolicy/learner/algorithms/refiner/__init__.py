"""What `algorithm: apprentice` is with a base policy. It begins in `algorithm.py`."""
