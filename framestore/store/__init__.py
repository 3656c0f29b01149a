"""FrameStore, Video, selections, and the one reader. NumPy, with no torch."""
