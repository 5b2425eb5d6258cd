"""Models as pure JAX states: a prior, and a summary of the events seen. One family a file."""
