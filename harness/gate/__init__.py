"""The regression gate: measures two versions of the code, and fails if the new one is worse.

Terms:
    working tree  The code as it is on disk, uncommitted changes included. Outputs call it `new`.
    base          The version to compare it with: a git commit or a folder, perhaps under another Python.
    side          The base or the working tree. Each side runs in ranks of its own.
    path map      Maps a file of the working tree to the base's copy, so that the base imports only its own.
    copy          A file outside both sides that was made from the project's, such as an installed wheel's.

`base`, `git` and `trees` find each side's files. `redirect` keeps a side's imports to its own and logs what
its ranks really used, and `separation` and `copies` refuse a check in which that was not their own code.
`sides` plans the same cases for both, and `paired_timing` times them alternately. `rules` and `slowdowns`
turn the two runs into a `result`, which `outputs` reports. `commands` is the entry point. Nothing is imported
here, because every rank of every launch would pay for it.
"""
