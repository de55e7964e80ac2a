"""Graph-attention SfM (Brynte et al., 2024): a network guesses all poses at once from the tracks."""
