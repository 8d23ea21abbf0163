"""Puts one implementation of a metric through the scenarios, and explains each failure.

scenario    A named hard case, such as "empty-rank". It yields programs for each world size.
source      Where a scenario's rows come from: an input kind draws them, or they are the user's own batches.
program     A list of steps for the ranks, as plain data: build, update, compute, reset, and apply
            an operation such as a checkpoint.
outcome     How one run of a program ended: passed, wrong, hung, crashed, raised or skipped.
condition   What makes a scenario hard, which a program of another scenario may hold by chance.
control     A minimal sound subclass of a library's base class, which shows whether a fault is inherited.
cause       What several failures of an implementation seem to have in common.
reproducer  A failing program, shrunk and written out as a script.

    scenarios -> expected -> runners, worker -> outcome -> inherited -> diagnosis, shrinking -> reproducers

`subject` goes through those modules in that order. Only `worker`, with `input_modes`, `operations` and
`side_effects`, runs in the ranks. Nothing is imported here, so that scenarios can be listed without torch.
"""
