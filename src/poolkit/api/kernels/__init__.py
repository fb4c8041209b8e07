"""The validate / configure / run classes."""
