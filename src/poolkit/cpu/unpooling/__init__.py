"""The schedules of max unpooling."""
