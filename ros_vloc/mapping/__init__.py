"""From posed frames to keyframes, tracks and landmarks."""
