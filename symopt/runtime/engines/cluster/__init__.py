"""Solving on Dask arrays. Only this package imports Dask."""
