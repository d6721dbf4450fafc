"""A dataset that is split into parts: its folder, and the way to the rows of other ranks."""
