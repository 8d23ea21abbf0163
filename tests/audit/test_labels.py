"""The numbers that are read from lines in the formats of well-known scripts and libraries."""

import pytest

from metricbench.audit.labels import read_line, read_logged


def candidates(text, above=""):
    """Returns what would be an evaluation number if the line were printed after an evaluation."""
    return [
        (one.label, one.value)
        for one in read_line(text, above)
        if one.topic != "other" and one.stage != "training" and (one.topic == "metric" or not one.is_whole)
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("RESULT top-1 59.6154", [("RESULT top-1", 59.6154)]),
        ("* Acc@1 81.2 Acc@5 95.0 loss 0.83", [("Acc@1", 81.2), ("Acc@5", 95.0), ("loss", 0.83)]),
        (
            "Accuracy of the network on the 50000 test images: 81.2%",
            [("Accuracy of the network on the 50000 test images", 81.2)],
        ),
        (" * Acc@1 80.1 (19.9)", [("Acc@1", 80.1), ("Acc@1", 19.9)]),
        (
            "Average loss: 0.03, Accuracy: 9810/10000 (98%)",
            [("Average loss", 0.03), ("Accuracy", 9810), ("Accuracy", 98)],
        ),
        ("Epoch(test) [7/7]  accuracy/top1: 81.25  data_time: 0.01  time: 0.2", [("accuracy/top1", 81.25)]),
        ('{"train_lr": 1e-05, "train_loss": 2.1, "test_acc1": 70.5, "epoch": 3}', [("test_acc1", 70.5)]),
        (
            "{'f1': np.float64(0.5), 'eval_runtime': 0.2, 'eval_samples_per_second': 91.3, 'epoch': 1.0}",
            [("f1", 0.5)],
        ),
        ("tensor(0.4583, device='cuda:0')", [("value", 0.4583)]),
        ("mse:2.338,mae:-1.1e-03", [("mse", 2.338), ("mae", -0.0011)]),
        (
            "epoch 3 | train loss 0.5 acc 0.9 | val loss 0.7 acc 0.8 | 12.5s",
            [("val loss", 0.7), ("acc", 0.8)],
        ),
        ("Train: loss 0.5, acc 0.9", []),
        ("train_loss 0.5, accuracy 0.8", [("accuracy", 0.8)]),
        ("Running the model... acc_norm 0.8, grad_norm 1.5", [("acc_norm", 0.8)]),
        ("Training is done. Accuracy after training: 0.8", [("Accuracy after training", 0.8)]),
        ("mAP@0.5: 0.43 mAP@0.5:0.95 = 0.31", [("mAP@0.5", 0.43), ("mAP@0.5:0.95", 0.31)]),
        (
            " (AP) @[ IoU=0.50:0.95 | area=   all | maxDets=100 ] = 0.412",
            [("AP) @[ IoU=0.50:0.95 | area= all | maxDets=100 ]", 0.412)],
        ),
        ("class 3: 0.5", [("class 3", 0.5)]),
        ("PSNR 31.2dB, 0.5 s", [("PSNR", 31.2)]),
        ("0.81 accuracy", [("accuracy", 0.81)]),
        ("[[3 1]", [("value", 3), ("value", 1)]),
        ("iou tensor([1., 0.5])", [("iou", 1), ("iou", 0.5)]),
        ("\x1b[1mdice_epoch\x1b[0m \x1b[36m0.7\x1b[0m", [("dice_epoch", 0.7)]),
        ("2027-01-15 09:30:00.123 | INFO | __main__:main:12 - wer 0.25", [("__main__:main:12 - wer", 0.25)]),
        ("F1 at threshold 0.5: 0.81", [("F1 at threshold 0.5", 0.81)]),
        ("accuracy after 10 steps: 0.81", [("accuracy after 10 steps", 0.81)]),
        ("Accuracy on CPU: 0.81, loss on GPU 0: 1.5", [("Accuracy on CPU", 0.81), ("loss on GPU 0", 1.5)]),
        ("loss at end 0.5 acc: 0.8 lr: 0.1", [("loss at end", 0.5), ("acc", 0.8)]),
        ("MPJPE: 45.2mm, RMSE 0.53m, took 1.5m", [("MPJPE", 45.2), ("RMSE", 0.53)]),
        ("top1: 60, top 5 accuracy.....0.9", [("top1", 60), ("accuracy", 0.9)]),
        ("Training complete: accuracy 0.8", [("Training complete: accuracy", 0.8)]),
        ("|acc|81.2%|95%|", [("acc", 81.2), ("acc", 95)]),
        ("val_mae_speed 1.2, rmse_travel_time 3.4", [("val_mae_speed", 1.2), ("rmse_travel_time", 3.4)]),
        ("Test data: 0.81", [("Test data", 0.81)]),
        ("Test: [3/7] Data 0.002 (0.004), loss_time 0.1, test data: 512", []),
        ("loss of this epoch took 3.2, param_count: 25.6", []),
        ("Test: Total time: 0:00:12 (0.0312 s / it)", []),
        ("evaluated 512 rows in 3.2 seconds, 160.0 img/s, peak 1.5 GB", []),
        ("Throughput: 160.2, max mem: 1234, lr: 0.001, loss_scale 1024.0", []),
        ("100%|██████████| 7/7 [00:00<00:00, 91.2it/s, acc=0.81]", []),
        ("Saved to out/model-0.81.pt and /data/v1.5/x with torch 2.13.0", []),
        ("Namespace(lr=0.1, best_acc=0.5)", []),
    ],
)
def test_a_line(text, expected):
    found = candidates(text)
    assert [value for _, value in found] == [value for _, value in expected]
    assert all(wanted.endswith(label) for (label, _), (wanted, _) in zip(found, expected, strict=True))


def test_a_table_is_labelled_by_its_headings():
    head = "              precision    recall   time   support"
    assert candidates("  cat     0.81      0.75      0.2       12", head) == [
        ("cat precision", 0.81),
        ("cat recall", 0.75),
    ]


@pytest.mark.parametrize(("text", "resolution"), [("0.50", 0.01), ("98%", 1), ("1.25e-3", 1e-5), ("nan", 0)])
def test_the_printed_digits_are_kept(text, resolution):
    (reading,) = read_line(f"loss {text}")
    assert reading.resolution == resolution


@pytest.mark.parametrize(
    ("name", "value", "topic", "stage"),
    [
        ("Loss/train", 0.5, "metric", "training"),
        ("val_cindex_epoch", 0.5, "unknown", "evaluation"),
        ("eval_steps_per_second", 3.5, "other", "evaluation"),
        ("eval_model_preparation_time", 0.1, "other", "evaluation"),
        ("rows", 7.4, "other", None),
    ],
)
def test_a_logged_name(name, value, topic, stage):
    assert read_logged(name, value)[-2:] == (topic, stage)
