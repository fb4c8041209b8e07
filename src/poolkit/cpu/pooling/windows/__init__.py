"""The schedules of windows that slide, or that adapt to the size of the input."""
