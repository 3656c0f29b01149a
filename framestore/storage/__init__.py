"""Bytes by name and range. It knows nothing of frames."""
