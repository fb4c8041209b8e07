"""TIFF in its dialects. tifffile knows the container and the codecs, and rasterio what a GeoTIFF means."""

from poolkit.cli.files.tiff.reading import read
from poolkit.cli.files.tiff.writing import draft

__all__ = ["draft", "read"]
