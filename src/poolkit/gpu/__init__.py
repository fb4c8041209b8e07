"""The ``opencl`` and ``cuda`` back ends, which build the same kernel text from ``kernels/``.

Each operator's module has ``steps(problem, window, setting)``, the launches that do the work, and
``SEARCH``, the values of its knobs that the tuner tries.
"""
