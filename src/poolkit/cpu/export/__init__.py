"""A configured kernel as an object file and a C header, which need nothing but the C library."""
