"""SQL expressions over a batch, computed by a DuckDB that can reach nothing else."""
