"""The files of the command line: images and arrays in and out, and boxes in."""
