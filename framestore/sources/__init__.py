"""What yields frames to a build."""
