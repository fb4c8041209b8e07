"""TIFF in its dialects. tifffile knows the container and the codecs."""

import logging

# Or it would print its doubts of a tag that we leave to GDAL.
logging.getLogger("tifffile").addHandler(logging.NullHandler())
