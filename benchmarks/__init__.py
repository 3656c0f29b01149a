"""Speed and memory, against other tools in the same run. README.md says how to run them."""
