"""Which frames, and which pixels of them: pure arithmetic, with no I/O."""
