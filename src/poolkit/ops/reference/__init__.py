"""The operators in plain NumPy: slow, obvious, and sharing no index arithmetic with the kernels.

Each module has ``compute(problem, *inputs)``, which returns the outputs.
"""
