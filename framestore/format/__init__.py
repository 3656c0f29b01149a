"""What is on disk. docs/reference/format.md describes it."""
