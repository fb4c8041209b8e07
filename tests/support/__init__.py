"""What the tests share, and the long checks that run as programs."""
