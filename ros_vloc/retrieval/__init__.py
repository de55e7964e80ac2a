"""Which keyframes look like this frame."""
