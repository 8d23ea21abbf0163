from math import prod

import numpy as np
import pytest
import torch

from metricbench import UsageError
from metricbench.inputs import INPUT_KINDS
from metricbench.workloads.saved import describe, read


@pytest.fixture
def npz(tmp_path):
    def save(*arrays, **named):
        np.savez(tmp_path / "saved.npz", *arrays, **named)
        return tmp_path / "saved.npz"

    return save


@pytest.fixture
def pt(tmp_path):
    def save(content):
        torch.save(content, tmp_path / "saved.pt")
        return tmp_path / "saved.pt"

    return save


@pytest.mark.parametrize(
    "kind",
    [one for one in INPUT_KINDS.values() if one.saved_forms and not one.saved_as_text],
    ids=lambda one: one.name,
)
def test_every_kind_reads_back_by_name_and_by_position(npz, pt, kind):
    shape = () if kind.positions_are_rows else kind.usual_shape
    columns = kind.fold(kind.draw(np.random.default_rng(0), 9 * prod(shape), {"num_classes": 4}), shape)
    tensors = [torch.from_numpy(column) for column in columns]
    for save in (
        lambda: npz(*columns),
        lambda: npz(**dict(zip(kind.columns, columns, strict=True))),
        lambda: pt(tuple(tensors)),
        lambda: pt({name: list(part.split(4)) for name, part in zip(kind.columns, tensors, strict=True)}),
    ):
        np.testing.assert_equal(read(save(), kind.name, {}), columns)
    assert describe(npz(*columns), kind.name, {}).num_classes == (4 if kind.has_classes else None)


def test_floats_keep_their_precision_and_labels_become_int64(npz, pt):
    path = npz(logits=np.eye(2, dtype=">f2"), y_true=np.uint8([[0], [1]]), notes=np.array([print]))
    assert [(column.dtype, column.shape) for column in read(path, "classification", {})] == [
        (np.float16, (2, 2)),
        (np.int64, (2,)),
    ]
    path = pt({"preds": torch.ones(1, dtype=torch.bfloat16, requires_grad=True), "target": [3], "epoch": 7})
    assert [column.dtype for column in read(path, "regression", {})] == [np.float32, np.float64]


def test_predicted_labels_become_one_hot_scores(npz):
    path = npz(preds=[0, 1], target=[2, 1])
    assert read(path, "classification", {})[0][:].tolist() == [[1, 0, 0], [0, 1, 0]]
    assert describe(path, "classification", {"num_classes": 5}).num_classes == 5


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_no_code_in_a_file_is_run(npz, pt, tmp_path):
    payload = Touches(tmp_path / "ran")
    for path in (npz(preds=np.array([payload]), target=[1]), pt({"preds": payload, "target": [1]})):
        with pytest.raises(UsageError, match="could run code"):
            read(path, "regression", {})
    assert not payload.path.exists()


@pytest.mark.parametrize(
    ("arrays", "params", "message"),
    [
        ({"preds": np.eye(3), "target": [0, 1]}, {}, r"preds has 3 rows and target has 2, so preds\[2\]"),
        ({"preds": np.eye(2), "target": [0, -100]}, {}, r"target\[1\] is -100, but labels .* 0 to 1"),
        ({"preds": [[0, np.nan]], "target": [0]}, {}, r"preds\[0, 1\] is nan"),
        ({"preds": np.eye(2), "target": np.eye(2)}, {}, "or predicted labels of the same shape"),
        ({"preds": np.eye(2), "target": [0, 1]}, {"num_classes": 3}, "2 classes, but num_classes is 3"),
        ({"preds": np.ones((1, 2, 2)), "target": [0]}, {}, r"give \(N, C, ...\) scores"),
        ({"preds": [0, 1], "target": [0, 500_000_000]}, {}, r"target\[1\] .* than would fit in memory"),
        ({"preds": [1j], "target": [0]}, {}, "preds must hold real numbers"),
        ({"preds": ["cat"], "target": [0]}, {}, "preds holds class names and target numbers"),
        ({"preds": 1, "target": 1}, {}, "a single number"),
        ({"preds": [], "target": []}, {}, "no rows"),
        ({"preds": [0], "answers": [0]}, {}, 'input target. The file has "preds", "answers"'),
    ],
)
def test_bad_arrays_are_refused_with_the_row(npz, arrays, params, message):
    with pytest.raises(UsageError, match=rf"saved\.npz: .*{message}"):
        read(npz(**arrays), "classification", params)


def test_a_list_of_two_batches_is_not_taken_for_predictions_and_targets(pt):
    with pytest.raises(UsageError, match="not tensors"):
        read(pt([(torch.ones(2), torch.zeros(2))] * 2), "regression", {})


def test_files_that_are_missing_cut_short_or_of_another_type_are_refused(npz, pt, tmp_path):
    for path in (npz([1.0], [2.0]), pt((torch.ones(1), torch.ones(1)))):
        path.write_bytes(path.read_bytes()[:100])
        with pytest.raises(UsageError, match="cut short"):
            read(path, "regression", {})
    with pytest.raises(UsageError, match="no such file"):
        read(tmp_path / "saved.xlsx", "regression", {})
    (tmp_path / "saved.xlsx").touch()
    with pytest.raises(UsageError, match=r"one of \.npz, \.pt"):
        read(tmp_path / "saved.xlsx", "regression", {})
