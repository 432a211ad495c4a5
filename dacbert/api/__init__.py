"""The commands as Python functions. Each turns its keywords into the command's flags, and returns a typed result."""
