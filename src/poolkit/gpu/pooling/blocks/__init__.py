"""What only blocks have: modes and medians."""
