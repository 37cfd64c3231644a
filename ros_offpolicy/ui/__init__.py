"""The page of `ros-offpolicy ui`. It reads runs through `data/`, and reaches a live one as the console does."""
