import ignite.metrics
from ignite.engine import Engine

from metricbench.libraries.ignite import IgniteAdapter
from metricbench.workloads.opening import open_workload
from metricbench.workloads.workload import Observer
from tests.timing.cases import PLANTED, live_case, verify_alone


def engine_case(*impls, **fields):
    return live_case("ignite-engine", *impls, **{"world_size": 1, "batches": 2} | fields)


def test_an_ignite_metric_is_driven_by_its_own_handlers_within_the_spans(launcher):
    def observe(rank):
        events = []

        class Observed(ignite.metrics.MeanSquaredError):
            def started(self, engine):
                events.append("started")
                super().started(engine)

            def iteration_completed(self, engine):
                events.append(type(engine))
                super().iteration_completed(engine)

            def completed(self, engine, name):
                events.append("completed")
                super().completed(engine, name)

        class Log(Observer):
            def start(self, phase):
                events.append(f"<{phase}")

            def stop(self, phase):
                events.append(f"{phase}>")

            def finish(self, value):
                events.append(type(value))

        open_workload(engine_case(), rank.device).run(IgniteAdapter(Observed()), Log())
        return events

    epoch = ["started", "<update", Engine, Engine, "update>", "<compute", "completed", "compute>", float]
    assert launcher.run(1, observe) == [epoch * 2]


def test_composed_grouped_and_one_input_ignite_metrics_attach(launcher):
    metrics = ("f1", "collection", "inception_score")
    cases = [engine_case("ignite", metric=metric, num_classes=3, batch_size=32) for metric in metrics]
    verdicts = verify_alone(launcher, cases, cases[0].contenders[0]).verdicts
    assert [(verdict.status, verdict.reason) for verdict in verdicts] == [("pass", "")] * 3


def test_a_state_that_outlives_its_epoch_is_wrong_in_the_second(launcher_with):
    case = engine_case("never-resets")
    (verdict,) = verify_alone(launcher_with(PLANTED), [case], case.contenders[0]).verdicts
    assert verdict.status == "wrong"
    assert "epoch 2" in verdict.reason
