"""Feeding: `order` and `shares` are pure functions, `epochs` turns them into reads, and `pipeline` runs the threads."""
