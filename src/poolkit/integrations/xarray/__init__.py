"""xarray's arrays and data sets. Reducing and then decoding equals decoding and then reducing."""
