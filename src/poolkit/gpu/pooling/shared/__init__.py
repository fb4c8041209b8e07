"""What the schedules of pooling on a GPU share."""
