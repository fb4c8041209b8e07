"""poolkit beside its fastest peers. ``python -m benchmarks --help`` lists the suites."""
