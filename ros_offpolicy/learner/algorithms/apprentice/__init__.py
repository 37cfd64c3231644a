"""The method for demonstrations, a person's or a script's, and for a base policy. It begins in `algorithm.py`."""
