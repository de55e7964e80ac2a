"""Poses from the images alone: links between keyframes, a solver, its check, and a scale."""
