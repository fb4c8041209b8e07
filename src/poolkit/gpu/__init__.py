"""The ``opencl`` and ``cuda`` back ends, which build the same kernel text."""
