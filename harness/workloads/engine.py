"""The workload `ignite-engine`: an evaluation loop in which a real ignite Engine drives the metric."""

from collections.abc import Iterable, Iterator
from typing import Any

import ignite.metrics
from ignite.engine import Engine, Events

from ..inputs import InputKind
from ..inputs.batch import Batch, arguments
from ..libraries.ignite import IgniteAdapter
from ..plugins.contract import Context, Metric
from ..store import Case
from .loops import Loop, eval_loops
from .workload import Observer, Workload

_EPOCHS = 2
_NAME = "metricbench"


class EngineLoop(Workload):
    """Runs epochs with different rows, so that state which survives a reset gives a wrong value."""

    def __init__(self, epochs: list[Loop]) -> None:
        self._epochs = epochs
        self.padded_rows = epochs[0].padded_rows

    def stream(self) -> Iterable[Batch]:
        return self._epochs[0].stream()

    def data_only(self) -> "EngineLoop":
        return EngineLoop([epoch.data_only() for epoch in self._epochs])

    def run(self, metric: Metric | None, observer: Observer) -> None:
        native = metric.metric if isinstance(metric, IgniteAdapter) else None
        batches: Iterator[Batch] = iter(())

        def step(engine: Engine, index: int) -> Any:
            batch = next(batches)
            return arguments(batch)[0] if native is not None and len(batch) == 1 else batch

        def begin_updates() -> None:
            nonlocal batches
            batches = iter(observer.follow(self._epochs[engine.state.epoch - 1].stream()))
            observer.start("update")

        def end_updates() -> None:
            observer.stop("update")
            if metric is not None:
                observer.start("compute")

        def end_epoch() -> None:
            if metric is not None:
                observer.stop("compute")
            results, engine.state.metrics = engine.state.metrics, {}
            # An ignite metric may choose to publish a dictionary under its keys alone.
            observer.finish(results.get(_NAME, results or None))

        # Handlers run in the order in which they were added, so the metric's fall inside the timed spans.
        engine = Engine(step)
        engine.add_event_handler(Events.EPOCH_COMPLETED, end_updates)
        if isinstance(native, ignite.metrics.Metric):
            native.reset()  # A composed metric refuses to be attached while it holds rows.
            native.attach(engine, _NAME)
        elif metric is not None:
            _attach(metric, engine)
        engine.add_event_handler(Events.EPOCH_STARTED, begin_updates)
        engine.add_event_handler(Events.EPOCH_COMPLETED, end_epoch)
        engine.run(range(len(self._epochs[0].data)), max_epochs=len(self._epochs))
        if isinstance(native, ignite.metrics.Metric):
            native.detach(engine)


def _attach(metric: Metric, engine: Engine) -> None:
    """Attach a metric that is not ignite's to an Engine, with the handlers that a user would write."""
    update = metric.update

    def feed(engine: Engine) -> None:
        batch: Any = engine.state.output
        update(*batch)

    def publish(engine: Engine) -> None:
        engine.state.metrics[_NAME] = metric.compute()

    engine.add_event_handler(Events.EPOCH_STARTED, lambda: metric.reset())
    engine.add_event_handler(Events.ITERATION_COMPLETED, feed)
    engine.add_event_handler(Events.EPOCH_COMPLETED, publish)


def ignite_engine(case: Case, kind: InputKind, ctx: Context) -> EngineLoop:
    return EngineLoop(eval_loops(case, kind, ctx, _EPOCHS))
