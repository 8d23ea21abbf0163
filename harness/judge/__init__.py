"""Decides whether a metric's value is right. Scenarios, timed cases, audits and reproducers all ask it.

    judge = Judge(OneProcess(lambda device, params: MeanAbsoluteError()))
    evaluation = Evaluation([(0, rows), (1, other_rows)], values={0: 0.5, 1: 0.7})
    finding = judge.evaluate(evaluation)      # "wrong", with the rank and the right value

value        What `compute()` returned, as arrays in dictionaries (`values.py`).
entry        One array of a value. Its path is the keys that lead to it.
evaluation   The batches of one `compute()`, the ranks that had them, and the values that the ranks gave.
reference    A NumPy function of all ranks' rows. It says what the metric means.
one process  The metric itself, with no process group, on the same batches. Agreeing with it shows only that
             ranks and lifecycle change nothing.
expectation  The right value, with the rule by which a computed one is compared with it. It is undefined for
             rows that have no agreed value, and then says why.
finding      What the judge says of an evaluation. A run stores it as a verdict.

Nothing here needs a process group. Importing the package imports nothing, since the catalogue's references
return expectations and must load without torch.
"""
