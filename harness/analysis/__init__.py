"""What the records mean: intervals, rankings and the gate's rules. Pure functions, without torch."""
