"""TIFF in its dialects. tifffile knows the container and the codecs."""
