"""Records a script as it runs, and afterwards judges the numbers that it reported and its metrics' values.

    run = run_audit(["torchrun", "--nproc-per-node", "2", "eval.py"], AuditOptions(), out=None)

`recording/` runs inside the script's processes and writes a log for each rank. The other modules read those
logs once the script has ended. Importing this package imports nothing else, since every process does so.

job          The ranks of one process group, or a single process that has none.
pass         One iteration over a DataLoader. Its sampler's indices say which rows of the dataset were read.
source       A metric that the script updates. A collection or a wrapper is one source, and the metrics within
             it are its parts. An expression such as `precision * recall` computes from several sources.
evaluation   A point at which the script asks for a result: each rank's updates since the last `reset()`, and
             the values that `compute()` gave for them.
running      A `compute()` in the middle of a pass, as for a progress bar. It is counted, and not judged.
purpose      What a pass is for: training, evaluation or a sanity check (`purposes.py`).
rerun        A further run of the script, by which its reported numbers are judged (`reruns.py`).
number       What the script printed or logged as the result of an evaluation (`numbers.py`).
match        The recorded value that a number was made from (`matching.py`).
trace        Which row of the dataset each row of an evaluation's updates is.
pairing      Whether each gathered prediction meets its own label (`pairing.py`).
replay       Building a source from its snapshot in one process, and giving it recorded rows.
"""
