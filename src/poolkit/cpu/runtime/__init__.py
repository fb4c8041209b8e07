"""Generating, compiling and running vector code. Nothing here knows any operator."""
