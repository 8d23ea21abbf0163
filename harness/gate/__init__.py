"""The regression gate: measures two versions of the code and reports, by the rules in `analysis`.

Terms:
    working tree  The code as it is on disk, uncommitted changes included. Outputs call it `new`.
    base          The version to compare it with: a git commit or a folder, perhaps under another Python.
    side          The base or the working tree. Each side runs in ranks of its own.
    path map      Maps a file of the working tree to the base's copy, so that the base imports only its own.
    copy          A file outside both sides that was made from the project's, such as an installed wheel's.

`base` and `export` find the base's files, and `redirect` keeps each side's imports to its own. `file_log`
records what the ranks really used, and `separation` and `copies` refuse a check in which that was not their
own code. `sides` and `removed` plan the same cases for both, `paired_timing` times them alternately, and
`changes` and `outputs` report. `commands` is the entry point. Nothing is imported here, because every rank
of every launch would pay for it.
"""
