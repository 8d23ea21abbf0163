"""The regression gate: measures two versions of the code and reports, by the rules in `analysis`.

Terms:
    working tree  The code as it is on disk, uncommitted changes included. Outputs call it `new`.
    base          The version to compare it with: a git commit or a folder, perhaps under another Python.
    side          The base or the working tree. Each side runs in ranks of its own.
    path map      Maps a file of the working tree to the base's copy, so that the base imports only its own.

`base` and `export` find the base's files, `redirect` keeps each side's imports to its own files, `sides`
plans the same cases for both, `paired_timing` times them alternately, and `outputs` writes the result.
`commands` is the entry point. Nothing is imported here, because every rank of every launch would pay for it.
"""
