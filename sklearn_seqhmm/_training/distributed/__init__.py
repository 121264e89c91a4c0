"""EM on sequences in a Dask bag."""
