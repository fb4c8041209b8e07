"""The schedules of 2-D pooling on a GPU."""
