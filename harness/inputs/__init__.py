"""What `update()` is given: batches, and the kinds of input that metrics take."""
