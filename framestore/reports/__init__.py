"""What the commands inspect and preview show of a store."""
