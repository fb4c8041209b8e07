"""The options of each function, as records that `poolkit.api.prepare` takes."""
