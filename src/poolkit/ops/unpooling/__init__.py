"""Max unpooling: validation, output shape and the reference."""
