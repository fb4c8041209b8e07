"""What users call: the functions and the kernel classes."""
