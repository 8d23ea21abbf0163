"""Tells training passes, evaluation passes and sanity checks apart, by what the ranks did in them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .events import Origin, Purpose

if TYPE_CHECKING:
    from .logs import RecordedJob, RecordedPass


def find_purposes(job: RecordedJob) -> dict[Origin, Purpose]:
    """Return the purpose of each pass, in the order in which they began. Evaluation is what remains."""
    logs = job.ranks.values()
    passes = {origin: one for log in reversed(logs) for origin, one in log.passes.items()}
    order = dict.fromkeys(origin for log in logs for origin in (*log.passes, *log.signs))
    trained = {origin for origin in order if "training" in job.signs(origin)}
    training_loaders = {passes[origin].start.loader for origin in trained & passes.keys()}
    purposes: dict[Origin, Purpose] = {}
    for origin in order:
        on_training_loader = origin in passes and passes[origin].start.loader in training_loaders
        if origin in trained or (on_training_loader and not _evaluates(job, origin)):
            purposes[origin] = "training"  # Such as a look at the first batch, before the loop.
        else:
            purposes[origin] = "sanity-check" if "sanity-check" in job.signs(origin) else "evaluation"
    if trained:
        purposes |= dict.fromkeys(_early_sanity_checks(purposes, passes), "sanity-check")
    return purposes


def _evaluates(job: RecordedJob, origin: Origin) -> bool:
    models = [model for log in job.ranks.values() for model in log.models.get(origin, [])]
    return any(not (model.training and model.with_gradients) for model in models)


def _early_sanity_checks(purposes: dict[Origin, Purpose], passes: dict[Origin, RecordedPass]) -> list[Origin]:
    """List the passes before any training that stop early, on a loader that is later read further."""
    first_training = list(purposes.values()).index("training")
    before, after = list(purposes)[:first_training], list(purposes)[first_training:]
    read_later = {
        passes[origin].start.loader: len(passes[origin].batches) for origin in after if origin in passes
    }
    return [
        origin
        for origin in before
        if (one := passes.get(origin))
        and not one.complete
        and len(one.batches) < read_later.get(one.start.loader, 0)
    ]
