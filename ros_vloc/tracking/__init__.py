"""Frames in order, and odometry, to a pose that can be acted on."""
