"""Mirrors the structures that kernels take, field for field as in common/batch.h and cu/device.cuh."""

from ctypes import Structure, c_double, c_int64, c_uint64, c_void_p

import torch

FLOATS = {torch.float32: "float", torch.float16: "Half", torch.bfloat16: "BFloat", torch.float64: "double"}
"""Maps the floating-point dtypes to their names in C++."""

_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool)
TYPES = {dtype: code for code, dtype in enumerate([*FLOATS, *_INTEGERS])}

MAX_DIMS = 5
"""The most dimensions that a batch's rows are laid out in."""
MAX_STATES = 4
"""The most states and constants that a statistic has of its own."""


class ColumnStruct(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("type", c_int64),
        ("class_stride", c_int64),
        ("strides", c_int64 * MAX_DIMS),
    )


class BatchStruct(Structure):
    _fields_ = (
        ("first", ColumnStruct),
        ("second", ColumnStruct),
        ("rows", c_int64),
        ("dims", c_int64),
        ("sizes", c_int64 * MAX_DIMS),
        ("has_scores", c_int64),
        ("classes", c_int64),
        ("k", c_int64),
        ("bins", c_int64),
        ("margin", c_int64),
        ("threshold", c_double),
        ("has_ignore_index", c_int64),
        ("ignore_index", c_int64),
        ("rows_seen", c_void_p),
        ("bad_labels", c_void_p),
        ("bad_scores", c_void_p),
        ("state", c_void_p * MAX_STATES),
    )


class LaunchStruct(Structure):
    _fields_ = (
        ("batch", BatchStruct),
        ("size_reciprocals", c_uint64 * MAX_DIMS),
        ("class_reciprocal", c_uint64),
        ("lanes", c_int64),
        ("copies", c_int64),
        ("histogram_bytes", c_int64),
        ("partials", c_void_p),
        ("ticket", c_void_p),
    )
