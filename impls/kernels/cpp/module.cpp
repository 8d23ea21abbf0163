// Makes a kernel a Python built-in function that takes tensors. On a small batch, asking a tensor for its
// shape, type and address from Python would take longer than the kernel does, so that happens here.
#include "abi.h"
#include "kernels.h"

namespace {

constexpr Index kLargeBytes = 2 * kTaskBytes;

struct Binding {
  Batch batch;  // with everything but the inputs filled in
  const Kernel* kernel;
  const DLPackExchangeAPI* exchange;
  PyObject *tensor_type, *get_num_threads;  // kept for good, as torch itself is
};

// A tensor as a matrix, of which (N,) is one column.
struct Matrix {
  Column column;
  Index rows, width, class_stride;
};

// Takes over the reference. -1, with Python's error cleared, for a call that failed.
long as_number(PyObject* result) {
  const long number = result ? PyLong_AsLong(result) : -1;
  Py_DecRef(result);
  if (number == -1) PyErr_Clear();
  return number;
}

bool read_type(const DLTensor& tensor, Type& type) {
  struct Entry {
    uint8_t code, bits;
    Type type;
  };
  static constexpr Entry kTypes[] = {{kDLFloat, 32, kFloat32},   {kDLInt, 64, kInt64},     {kDLFloat, 16, kFloat16},
                                     {kDLBfloat, 16, kBFloat16}, {kDLFloat, 64, kFloat64}, {kDLInt, 32, kInt32},
                                     {kDLInt, 16, kInt16},       {kDLInt, 8, kInt8},       {kDLUInt, 8, kUInt8},
                                     {kDLBool, 8, kUInt8}};
  for (const Entry& entry : kTypes)
    if (entry.code == tensor.code && entry.bits == tensor.bits) return type = entry.type, tensor.lanes == 1;
  return false;
}

bool read_matrix(const Binding& binding, PyObject* object, Matrix& matrix) {
  PyObject* type = PyObject_Type(object);
  Py_DecRef(type);
  if (type != binding.tensor_type) return false;
  DLTensor tensor;
  if (binding.exchange->describe(object, &tensor) != 0) return PyErr_Clear(), false;
  if (tensor.device_type != kDLCPU || tensor.ndim < 1 || tensor.ndim > 2 || !tensor.strides) return false;
  const bool flat = tensor.ndim == 1;
  matrix = {{tensor.data + tensor.byte_offset, kFloat32, tensor.strides[0]},
            tensor.shape[0],
            flat ? 1 : tensor.shape[1],
            flat ? 1 : tensor.strides[1]};
  if (!read_type(tensor, matrix.column.type) || (matrix.rows && !tensor.data)) return false;
  // The imaginary part of a conjugate stores its values negated, which DLPack does not tell. It is always strided.
  return tensor.strides[tensor.ndim - 1] == 1 || as_number(PyObject_CallMethod(object, "is_neg", nullptr)) == 0;
}

bool accepts(Inputs inputs, Index classes, const Matrix& first, const Matrix& second) {
  const bool scores = first.width > 1 && first.width == classes && is_float(first.column.type);
  if (inputs == Inputs::kProbabilities) return scores;
  if (second.rows != first.rows || second.width != 1) return false;
  if (inputs == Inputs::kPairs) return first.width == 1;
  return scores || (inputs == Inputs::kScoresOrLabels && first.width == 1);
}

// False, with nothing changed, for inputs that the kernel cannot take as they are.
PyObject* update(PyObject* self, PyObject* const* arguments, ssize_t count) {
  const auto binding = read<Binding>(PyBytes_AsString(self));
  const Inputs inputs = binding.kernel->inputs;
  Batch batch = binding.batch;
  Matrix first, second{};
  if (count != (inputs == Inputs::kProbabilities ? 1 : 2) || !read_matrix(binding, arguments[0], first) ||
      (count == 2 && !read_matrix(binding, arguments[1], second)) || !accepts(inputs, batch.classes, first, second))
    return PyBool_FromLong(false);

  batch.first = first.column;
  batch.second = second.column;
  batch.rows = first.rows;
  batch.has_scores = first.width > 1;
  batch.class_stride = first.class_stride;
  if (first.rows * (first.width + count - 1) * size_of(first.column.type) >= kLargeBytes) {
    const int threads = int(larger(1L, as_number(PyObject_CallNoArgs(binding.get_num_threads))));
    PyThreadState* interpreter = PyEval_SaveThread();
    binding.kernel->run(batch, threads);
    PyEval_RestoreThread(interpreter);
  } else if (batch.rows) {
    binding.kernel->run(batch, 1);
  }
  *batch.rows_seen += batch.rows;
  return PyBool_FromLong(true);
}

PyMethodDef update_method{"update", update, METH_FASTCALL, nullptr};

}  // namespace

// The kernel `name` as a function of its inputs; False if there is none, or torch does not speak DLPack 1.
extern "C" __attribute__((visibility("default"))) PyObject* metricbench_bind(const char* name, const void* batch,
                                                                             PyObject* capsule, PyObject* tensor_type,
                                                                             PyObject* get_num_threads) {
  auto exchange = static_cast<const DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule, "dlpack_exchange_api"));
  if (!exchange) return nullptr;
  while (exchange && exchange->major != 1) exchange = exchange->older;
  const Binding binding{read<Batch>(batch), find_kernel(name), exchange, tensor_type, get_num_threads};
  if (!binding.kernel || !exchange || !exchange->describe) return PyBool_FromLong(false);
  Py_IncRef(tensor_type);
  Py_IncRef(get_num_threads);
  PyObject* self = PyBytes_FromStringAndSize(reinterpret_cast<const char*>(&binding), sizeof binding);
  PyObject* function = self ? PyCFunction_NewEx(&update_method, self, nullptr) : nullptr;
  Py_DecRef(self);
  return function;
}
