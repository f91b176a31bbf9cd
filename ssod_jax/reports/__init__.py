"""HTML reports on runs and sweeps. Each is one file that needs no network."""
