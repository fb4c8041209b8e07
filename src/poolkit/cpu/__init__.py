"""The ``cpu`` back end: vector code generated with llvmlite, on a native thread pool.

Each operator's module has ``plans(problem, window, target)``. The first plan does the work. It returns a
status: `INVALID` for bad input values, or `IRREGULAR` to hand over to the next plan.
"""
