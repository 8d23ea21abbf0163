"""Seeded, made-up runs, written through the real store."""

import gzip
import json
from io import StringIO
from zlib import crc32

import numpy as np
from rich.console import Console

from metricbench import store
from metricbench.report import terminal
from metricbench.store import Contender, Profile, Records, RunWriter, SyncSite, Timings, Verdict, file_name
from tests.records import make_case, make_manifest, verdict

# Seconds for one update and one compute, three orders of magnitude apart.
COSTS = {
    "custom-cpu": (2e-6, 2e-5),
    "python-float": (4e-5, 3e-5),
    "cpu-tensor": (4e-5, 3e-5),
    "torchmetrics": (2e-4, 3e-3),
    "ignite": (6e-5, 2e-4),
    "no-metric": (0, None),
    "plain-read": (1e-6, None),
}
HOSTILE = (
    "<script>alert(1)</script>",
    "=cmd|' /C calc'!A0",
    r"$\frac{a_b$ 100% #1 & {x} ~^",
    "[bold]a|b`c*[/] :smile: @you",
    "\x1b[2J\u202eevil\nname 日本語",
    "../../up",
)


def case(
    metric="accuracy", impls=("custom-cpu", "ignite", "torchmetrics"), loops=(), variants=None, **fields
):
    originals = {name: (original,) for name, original in (variants or {}).items()}
    contenders = [
        Contender(
            label=name,
            impl=name.partition("+")[0],
            sync=name.partition("+")[2] or None,
            variant_of=originals.get(name, ()),
        )
        for name in impls
    ]
    contenders += [Contender(label=role, impl=role, role=role) for role in loops]
    made = make_case(metric, **{"contenders": tuple(contenders), "launches": 5, "rounds": 6, **fields})
    # The id seeds the samples, which a new axis that is not set must leave as they are.
    axes = {name: value for name, value in made.axes.items() if value is not None}
    return made.model_copy(update={"id": file_name(f"{metric}-{crc32(repr(axes).encode())}")})


def timed(case, costs=None, statuses=None, noise=0.02, seed=0, **fields):
    """A verdict for each implementation, and samples for all but the skipped. `fields` go to the verdicts."""
    records, costs = Records(), COSTS | (costs or {})
    random = np.random.default_rng([seed, crc32(case.id.encode())])
    step = 1e-3 if any(contender.role == "no-metric" for contender in case.contenders) else 0
    for position, contender in enumerate(case.contenders):
        status = (statuses or {}).get(contender.label, "pass")
        if contender.role == "metric":
            own = {"contender": contender.label, "sync": contender.sync, "error": position * 1e-8}
            records.verdicts.append(verdict(contender.impl, status, case=case, **own | fields))
        update, compute = costs.get(contender.label, (1e-5 * (position + 1), 1e-4))
        for launch in range(case.launches * (status != "skipped")):
            first, second = random.lognormal(0, noise, (2, case.rounds))
            records.timings.append(
                Timings(
                    case=case.id,
                    contender=contender.label,
                    launch=launch,
                    updates=case.batches,
                    positions=[position] * case.rounds,
                    update=list(first * (step + update * (case.batch_size or 64) / 64) * case.batches),
                    compute=list(second * compute * case.world_size) if compute else [],
                )
            )
    return records


def profiled(case, label, *, gpu=False, **fields):
    """One synchronisation an update, and a trace for each rank."""
    paths = [f"traces/{case.id}/{file_name(label)}/rank-{rank}.json.gz" for rank in range(case.world_size)]
    defaults = {
        "host_syncs_per_update": 1,
        "host_syncs_basis": "measured" if gpu else "predicted",
        "sync_sites": [
            SyncSite(where="mine.py:12", source="n += hits.item()", operation="item", per_update=1)
        ],
        "operators_per_update": 5,
        "collectives_per_compute": 2,
        "bytes_per_compute": 32,
        "state_bytes": 16,
        "state_bytes_per_row": 0,
        "traces": paths,
    }
    files = {
        path: gzip.compress(json.dumps(trace(rank, gpu)).encode(), mtime=0) for rank, path in enumerate(paths)
    }
    return Records(profiles=[Profile(case=case.id, contender=label, **defaults | fields)], files=files)


def trace(rank, gpu):
    def event(category, name, start, length, **args):
        return {
            "ph": "X",
            "cat": category,
            "name": name,
            "ts": 7e11 + 20 * rank + start,
            "dur": length,
            "args": args,
        }

    events = [event("user_annotation", "metric.compute", 600, 300), {"ph": "M", "name": "process_name"}]
    for start in range(0, 500, 100):
        events += [
            event("user_annotation", "metric.update", start, 60),
            event("cpu_op", "aten::item", start + 40, 10),
        ]
        if gpu:
            events.append(event("kernel", "argmax", start + 10, 25, stream=7))
            events.append(event("cuda_runtime", "cudaStreamSynchronize", start + 42, 6))
    if gpu:
        events.append(event("kernel", "ncclDevKernel_AllReduce", 680, 150, stream=20))
    else:
        events.append(event("user_annotation", "gloo:all_reduce", 650, 200))
    return {"traceEvents": events}


def stored(folder, cases, *parts, state="finished", **fields):
    """Store a run of `parts`, which are records or single verdicts. `fields` go to the manifest."""
    with RunWriter.create(folder, make_manifest(cases, state=state, **fields)) as writer:
        for part in parts:
            writer.append(Records(verdicts=[part]) if isinstance(part, Verdict) else part)
    return store.load(folder)


def simple(folder, costs=None, statuses=None, seed=0, **fields):
    """Store a run of one case, to which `fields` go."""
    only = case(**fields)
    return stored(folder, [only], timed(only, costs, statuses, seed=seed))


def full(folder):
    """Store a run with something of everything that a report can show."""
    impls = ("custom-cpu", "python-float", "cpu-tensor", "ignite", "torchmetrics", "custom-cuda", "mine")
    cases = [
        case(impls=impls, loops=["plain-read"]),
        case(impls=impls, loops=["plain-read"], batch_size=4096),
        case(impls=impls, loops=["plain-read"], world_size=8),
        case("mse", impls[1:5], ["no-metric"], workload="eval-loop", model="small"),
    ]
    statuses = {"custom-cuda": "skipped", "mine": "wrong"}
    values = {"rank_values": [1.5, 4.609e18], "expected": 1.5, "reproducer": "reproducers/ignite.py"}
    return stored(
        folder,
        cases,
        *(verdict(impl) for impl in impls[:5]),
        verdict("ignite", "wrong", scenario="empty-rank", **values),
        verdict("torchmetrics", "hang", scenario="one-rank-updates", allowed=True),
        Records(files={"reproducers/ignite.py": b"print('the reproducer')\n"}),
        *(timed(each, statuses=statuses) for each in cases),
        profiled(cases[0], "python-float"),
        notes=["A note from the run."],
    )


def hostile(folder):
    """Every text that a user's code can supply is made to do harm."""
    text = " ".join(HOSTILE)
    only = case(text, HOSTILE, workload=HOSTILE[0], baseline=HOSTILE[1])
    state = store.RankState(rank=0, state="raised", exception=text, stack=text, log=text)
    site = SyncSite(where=text, source=text, operation=text, per_update=1)
    return stored(
        folder,
        [only],
        timed(only, statuses={HOSTILE[-1]: "wrong"}),
        verdict(
            HOSTILE[0], "error", metric=text, reason=text, ranks=[state], reproducer="reproducers/a #?.py"
        ),
        verdict(HOSTILE[1], "skipped", metric=text, reason=HOSTILE[1]),
        Records(files={"reproducers/a #?.py": b"</pre><script>alert(2)</script>"}),
        profiled(only, HOSTILE[2], sync_sites=[site], note=text),
        name=text,
        notes=[text],
        command=["metricbench", "run", text],
    )


def printed(run, width, *, verbose=False):
    """What a terminal of that width shows."""
    console = Console(file=StringIO(), width=width, color_system=None)
    terminal.show(run, console, verbose=verbose)
    return console.file.getvalue()
