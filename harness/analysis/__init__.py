"""Compute intervals, rankings and the gate's judgement from stored records. Nothing here imports torch.

A *phase* is the updates of a round, its `compute()`, or their total. A contender is *ranked* in a case if it
was timed and correct there. The *gate* compares a *base* run with a *new* one, by verdicts, counts and times.

    print(ranking.rank(load("results/reference"))[0].fastest["total"].label)
"""
