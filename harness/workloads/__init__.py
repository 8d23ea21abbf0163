"""Where batches come from, and what surrounds `update()`.

`specs` tells the planner what each workload takes, without torch. On a rank, `opening.open_workload` turns
a case into a `workload.Workload`.
"""
