"""Optional parts that need more than the runtime may import."""
