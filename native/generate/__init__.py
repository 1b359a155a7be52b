"""Source that is generated from NVIDIA's headers at build time."""
