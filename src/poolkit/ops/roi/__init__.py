"""The region-of-interest operators: parameters, validation, output shape and the reference."""
