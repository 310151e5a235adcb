"""Where tasks run: local workers, Dask and Slurm."""
