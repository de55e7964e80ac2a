"""Keypoint extractors and matchers."""
