"""What a sample carries beside its frames, one file for each kind."""
