"""Poses, cameras, the transform tree and pose solvers."""
