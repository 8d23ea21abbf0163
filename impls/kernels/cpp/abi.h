// Declares the little that is needed from two binary interfaces that do not change: CPython's stable ABI and
// DLPack 1. With them here, the build needs neither Python's headers nor torch's, and takes seconds.
#pragma once
#include <stdint.h>
#include <sys/types.h>

extern "C" {

struct PyObject;
struct PyThreadState;
extern PyObject _Py_NoneStruct;

constexpr int METH_FASTCALL = 0x80;
struct PyMethodDef {
  const char* name;
  PyObject* (*call)(PyObject* self, PyObject* const* arguments, ssize_t count);
  int flags;
  const char* doc;
};

PyObject* PyBool_FromLong(long);
char* PyBytes_AsString(PyObject*);
PyObject* PyBytes_FromStringAndSize(const char*, ssize_t);
PyObject* PyCFunction_NewEx(PyMethodDef*, PyObject* self, PyObject* module);
void* PyCapsule_GetPointer(PyObject*, const char* name);
void PyErr_Clear();
void PyEval_RestoreThread(PyThreadState*);
PyThreadState* PyEval_SaveThread();
long PyLong_AsLong(PyObject*);
PyObject* PyObject_CallFunctionObjArgs(PyObject* function, ...);
PyObject* PyObject_CallMethod(PyObject*, const char* name, const char* format, ...);
PyObject* PyObject_CallNoArgs(PyObject*);
PyObject* PyObject_Type(PyObject*);
PyObject* PyTuple_GetItem(PyObject*, ssize_t place);
PyObject* PyTuple_Pack(ssize_t count, ...);
void Py_DecRef(PyObject*);

enum : int32_t { kDLCPU = 1 };
enum : uint8_t { kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4, kDLBool = 6 };

struct DLTensor {
  char* data;
  int32_t device_type, device_id, ndim;
  uint8_t code, bits;
  uint16_t lanes;
  const int64_t *shape, *strides;
  uint64_t byte_offset;
};

struct DLManagedTensorVersioned {
  uint32_t major, minor;
  void* context;
  void (*deleter)(DLManagedTensorVersioned*);
  uint64_t flags;
  DLTensor tensor;
};

struct DLPackExchangeAPI {
  uint32_t major, minor;
  const DLPackExchangeAPI* older;
  void* unused[2];
  int (*adopt)(DLManagedTensorVersioned*, PyObject** out);  // managed_tensor_to_py_object_no_sync
  int (*describe)(void* tensor, DLTensor* out);             // dltensor_from_py_object_no_sync
};
}
