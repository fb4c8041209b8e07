"""The ``cpu`` back end: vector code generated with llvmlite, on a native thread pool."""
