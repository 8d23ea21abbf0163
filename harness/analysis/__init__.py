"""Compute intervals, rankings and comparisons of runs from stored records. Nothing here imports torch.

A *phase* is the updates of a round, its `compute()`, or their total. A contender is *ranked* in a case if it
was timed and correct there.

    print(ranking.rank(load("results/reference"))[0].fastest["total"].label)
"""
