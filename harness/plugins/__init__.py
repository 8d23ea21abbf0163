"""The code under test: what an implementation is, and how one is registered, loaded and built."""
