"""What the schedules of pooling share."""
