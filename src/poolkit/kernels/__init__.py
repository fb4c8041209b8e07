"""The validate / configure / run classes, which pick a back end."""
