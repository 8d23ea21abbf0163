"""Mirrors the structures that kernels take, field for field as in common/batch.h and cu/device.cuh."""

from ctypes import Structure, c_int64, c_void_p

import torch

FLOATS = {torch.float32: "float", torch.float16: "Half", torch.bfloat16: "BFloat", torch.float64: "double"}
"""Maps the floating-point dtypes to their names in C++."""

TYPES = {
    dtype: code
    for code, dtype in enumerate([*FLOATS, torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8])
}
TYPES[torch.bool] = TYPES[torch.uint8]


class ColumnStruct(Structure):
    _fields_ = (("data", c_void_p), ("type", c_int64), ("stride", c_int64))


class BatchStruct(Structure):
    _fields_ = (
        ("first", ColumnStruct),
        ("second", ColumnStruct),
        ("rows", c_int64),
        ("has_scores", c_int64),
        ("class_stride", c_int64),
        ("classes", c_int64),
        ("k", c_int64),
        ("rows_seen", c_void_p),
        ("bad_labels", c_void_p),
        ("state", c_void_p * 3),
    )


class LaunchStruct(Structure):
    _fields_ = (
        ("batch", BatchStruct),
        ("lanes", c_int64),
        ("histogram_bytes", c_int64),
        ("partials", c_void_p),
        ("ticket", c_void_p),
    )
