"""What the planners and kernel texts of all operators share."""
