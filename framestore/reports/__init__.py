"""What the commands inspect, verify and preview show of a store."""
