"""Maps, which mean what GDAL says of them. Its own XML for a data set, the VRT, is their record."""
