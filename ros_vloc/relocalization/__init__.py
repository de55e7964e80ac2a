"""One frame to a pose, or to the reason for none."""
