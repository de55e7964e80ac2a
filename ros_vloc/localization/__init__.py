"""From a frame to a verified pose, or a named reason for none."""
