import pytest
import torch

from metricbench.timing.recorder import FixedRecorder, LiveRecorder, ReusedRecorder
from metricbench.workloads.fixed import FixedBatches


def batches(dtype=torch.float32):
    return [
        (torch.tensor([[index, torch.nan], [0, 1]], dtype=dtype).T, torch.arange(2)) for index in range(3)
    ]


def recorder_of(kind, given):
    return (
        FixedRecorder(FixedBatches(given, len(given))) if kind is FixedRecorder else kind(lambda text: None)
    )


@pytest.mark.parametrize("kind", [FixedRecorder, LiveRecorder, ReusedRecorder])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_untouched_inputs_are_unchanged_even_with_nan_and_strides(kind, dtype):
    given = batches(dtype)
    recorder = recorder_of(kind, given)
    assert len(list(recorder.follow(given))) == 3
    recorder.updates_done()
    assert recorder.changed() is None


@pytest.mark.parametrize("kind", [FixedRecorder, LiveRecorder, ReusedRecorder])
@pytest.mark.parametrize("damage", [torch.Tensor.neg_, lambda tensor: tensor.unsqueeze_(1)])
def test_a_changed_value_or_shape_is_located_and_the_copy_is_safe(kind, damage):
    given = batches()
    recorder = recorder_of(kind, given)
    for index, (_, target) in enumerate(recorder.follow(given)):
        if index == 2:
            damage(target)
    recorder.updates_done()
    assert recorder.changed() == (2, 1)
    assert recorder.inputs[2][1].tolist() == [0, 1]


def test_fixed_batches_reach_the_loop_with_nothing_in_between():
    workload = FixedBatches(batches(), 7)
    assert FixedRecorder(workload).follow(workload.stream()) is workload.schedule


def test_no_tensor_object_is_given_twice_though_its_memory_is():
    workload, given = FixedBatches(batches()[:1], 3), []
    for _ in range(2):
        workload.rewind()
        given += [preds for preds, _ in workload.stream()]
    assert (len(set(map(id, given))), len({preds.data_ptr() for preds in given})) == (6, 1)


def test_a_workload_that_overwrites_its_own_buffer_is_not_damage():
    buffer = torch.zeros(2)

    def reuse():
        for value in (1.0, 2.0):
            yield ({"loss": buffer.fill_(value)},)
        buffer.zero_()

    recorder = ReusedRecorder(lambda text: None)
    assert len(list(recorder.follow(reuse()))) == 2
    recorder.updates_done()
    assert recorder.changed() is None
    assert [batch[0]["loss"].tolist() for batch in recorder.inputs] == [[1, 1], [2, 2]]
