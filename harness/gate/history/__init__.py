"""`metricbench history`: finds the commits of a range at which `check` would have reported a change.

Terms:
    start       The range's first commit. Commits are numbered from it, so it is commit 0.
    comparison  One `check` of a commit against an earlier one. A *quick* one stops at its first look, and a
                *full* one goes on while a timing is inconclusive. Most full ones are *brief*: they get only a
                share of the gate's time budget, which a very noisy timing would use up each time.
    probe       A comparison with the start. It gives the commit's ratios, and steers the search.
    retiming    A comparison of two probed commits that only times the cases in which their probes were too
                noisy to tell. It costs a fraction of a check, and only steers the search too.
    suspect     A commit that changed a file which some commit's ranks have used. All others are skipped.
    step        A change that a full comparison shows between a commit and its parent. If the commits just
                before it cannot be measured, the comparison reaches back over them, and any may be to blame.
    drift       A change of time between two commits that is left when their steps are divided out.

`evidence` says what the comparisons so far show, and `search` chooses the next one. Neither measures
anything, and both depend on the stored comparisons alone, so a resumed search is like any other. `ranges`
reads the commits from git, `measuring` makes a comparison, `folder` stores it, and `summary` makes
`history.json`. `command` is the entry point.
"""
