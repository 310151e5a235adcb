"""The results directory: its manifest, stored fits and output files."""
