"""The schedules of 2-D pooling, and what they share."""
