"""Scenarios that hold an implementation to its definition, and what is made of their failures."""
