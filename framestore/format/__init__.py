"""What is on disk. docs/format.md describes it."""
