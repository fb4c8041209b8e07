"""What each operator means: its parameters, their validation and its output shape."""
