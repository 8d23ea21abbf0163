"""Runs inside the audited script, and records its metrics and DataLoaders. It makes no collective call.

`startup/` is put on PYTHONPATH, so that every Python process calls `hooks.install`. That wraps
each library as the script imports it. The wrappers call the process's `recorder.Recorder`, which is imported
and made on first use, so a process that uses no metric, DataLoader or process group writes nothing.
"""
