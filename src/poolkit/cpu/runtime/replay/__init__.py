"""Replaying the record of a plan in generated code, which needs no compilation of its own."""
