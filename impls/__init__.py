"""The implementations that ship with metricbench: a plug-in like any user's, on the public API alone."""
