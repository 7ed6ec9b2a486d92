"""The sampler: rotating steps within a mode, and collapsed jumps between modes."""
