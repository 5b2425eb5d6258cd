"""A module for each format, whose `read(content, request)` gives its chunks."""
