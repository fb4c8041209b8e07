"""Dask arrays in, lazy Dask arrays out, with the bytes that the call on the whole array would give."""
