"""The schedules that reduce windows with a reducer."""
