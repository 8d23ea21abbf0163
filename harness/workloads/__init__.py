"""Supplies the batches of a timed case, and the work that surrounds each `update()`.

workload  A source of batches: synthetic rows, a model in a loop, saved predictions or a user's function.
epoch     A reset, an update for each batch, and a compute.
pass      One run of a workload, which is one epoch unless the workload has several.
observer  The hooks through which the stopwatch and the profiler follow a pass.

`specs` describes each workload for the planner. On a rank, `opening.open_workload` sets one up for a case.
"""
