"""poolkit inside other frameworks. Nothing here is imported until its framework is in use."""
