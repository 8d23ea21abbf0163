"""Makes `results/reference` from a finished run: `python -m tests.report.reference RUN results/reference`."""

import sys
from pathlib import Path

from metricbench import report, store
from metricbench.store import Records, RunWriter

MOST_BYTES = 2_000_000


def make(source, target):
    """A copy without traces and logs, with a lean report. Returns its size."""
    run = store.load(source)
    if not run.ok:
        raise SystemExit(f"{source}: the run did not pass.")
    verdicts = run.records.verdicts
    scripts = {verdict.reproducer for verdict in verdicts if verdict.reproducer}
    records = Records(
        verdicts=verdicts,
        timings=list(map(_in_whole_nanoseconds, run.records.timings)),
        profiles=[profile.model_copy(update={"traces": []}) for profile in run.records.profiles],
        files={name: (source / name).read_bytes() for name in scripts},
    )
    with RunWriter.create(target, run.manifest) as writer:
        writer.append(records)
    report.write([store.load(target)], lean=True)
    return _checked(
        target, (source.resolve(), Path.cwd(), Path.home(), Path(sys.prefix), Path(sys.base_prefix))
    )


def _in_whole_nanoseconds(timings):
    """The clock counts nanoseconds. Further digits come from subtracting floats, and only take space."""
    spans = ("update", "compute", "reset", "device_update", "device_compute")
    return timings.model_copy(
        update={name: [round(one, 9) for one in getattr(timings, name)] for name in spans}
    )


def _checked(target, folders):
    contents = {file: file.read_bytes() for file in target.rglob("*") if file.is_file()}
    for file, content in contents.items():
        for folder in folders:
            if file.suffix != ".png" and folder.name and f"{folder}/".encode() in content:
                raise SystemExit(f"{file}: names {folder}. Do not commit {target}.")
    size = sum(map(len, contents.values()))
    if size > MOST_BYTES:
        raise SystemExit(f"{target}: has {size} bytes, of {MOST_BYTES} allowed. Do not commit it.")
    return size


if __name__ == "__main__":
    print(f"{make(*map(Path, sys.argv[1:]))} bytes")
