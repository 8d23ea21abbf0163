// Makes a kernel a Python built-in function that takes tensors. On a small batch, asking a tensor for its
// shape, type and address from Python would take longer than the kernel does, so that happens here.
#include "abi.h"
#include "kernels.h"
#include "layout.h"

namespace {

constexpr Index kLargeBytes = 2 * kTaskBytes;

// The function's `self` is a tuple of this struct, as bytes, and of the objects that it points to.
struct Binding {
  Batch blank;  // has the statistic's parameters
  Shapes shapes;
  PyObject *rows_seen, *bad_labels, *bad_scores, *state[3];  // tensors, or null
  const Kernel* kernel;
  const DLPackExchangeAPI* exchange;  // null in an older torch, where the slower `to_dlpack` describes a tensor
  PyObject *to_dlpack, *tensor_type, *get_num_threads;
};

// A tensor's address, type, shape and strides. The last two stay valid for as long as this object does.
struct Description : DLTensor {
  PyObject* capsule = nullptr;
  ~Description() { Py_DecRef(capsule); }

  bool read(const Binding& binding, PyObject* tensor) {
    if (binding.exchange) return binding.exchange->describe(tensor, this) == 0 || (PyErr_Clear(), false);
    capsule = PyObject_CallFunctionObjArgs(binding.to_dlpack, tensor, nullptr);
    const void* exported = capsule ? PyCapsule_GetPointer(capsule, "dltensor") : nullptr;
    if (!exported) return PyErr_Clear(), false;
    static_cast<DLTensor&>(*this) = *static_cast<const DLTensor*>(exported);
    return true;
  }
};

// Converts a call's result and releases it. If the call failed, clears Python's error and returns -1.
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
                                     {kDLBool, 8, kBool}};
  for (const Entry& entry : kTypes)
    if (entry.code == tensor.code && entry.bits == tensor.bits) return type = entry.type, tensor.lanes == 1;
  return false;
}

// `input` stays valid for as long as `tensor` does.
bool read_input(const Binding& binding, PyObject* object, Description& tensor, Input& input) {
  PyObject* type = PyObject_Type(object);
  Py_DecRef(type);
  if (type != binding.tensor_type || !tensor.read(binding, object)) return false;
  if (tensor.device_type != kDLCPU || tensor.ndim < 1 || !tensor.strides) return false;
  input = {tensor.data ? tensor.data + tensor.byte_offset : nullptr, kFloat32, tensor.ndim, tensor.shape,
           tensor.strides};
  if (!read_type(tensor, input.type)) return false;
  // The imaginary part of a conjugate stores its values negated, which DLPack does not tell. It is always strided,
  // but `to_dlpack` hides the stride of a dimension of size 1.
  for (int dim = 0; dim < tensor.ndim; ++dim)
    if (tensor.strides[dim] == 1 && tensor.shape[dim] > 1) return true;
  return as_number(PyObject_CallMethod(object, "is_neg", nullptr)) == 0;
}

// Every update asks for the address, since torch moves a tensor's memory when it shares it with another process.
template <class T>
bool locate(const Binding& binding, PyObject* state, T*& address) {
  if (!state) return address = nullptr, true;
  Description tensor;
  if (!tensor.read(binding, state)) return false;
  address = reinterpret_cast<T*>(tensor.data + tensor.byte_offset);
  return tensor.device_type == kDLCPU && tensor.data;
}

bool locate_states(const Binding& binding, Batch& batch) {
  for (int i = 0; i < 3; ++i)
    if (!locate(binding, binding.state[i], batch.state[i])) return false;
  return locate(binding, binding.rows_seen, batch.rows_seen) && locate(binding, binding.bad_labels, batch.bad_labels) &&
         locate(binding, binding.bad_scores, batch.bad_scores);
}

// Copying the whole batch would add some percent to a small update.
void copy_parameters(const Batch& from, Batch& to) {
  to.classes = from.classes, to.k = from.k, to.bins = from.bins, to.threshold = from.threshold;
  to.has_ignore_index = from.has_ignore_index, to.ignore_index = from.ignore_index;
}

bool accepts(Inputs inputs, const Batch& batch) {
  if (batch.rows && !(batch.first.data && batch.second.data)) return false;
  if (inputs == Inputs::kValues) return true;
  return batch.has_scores ? is_float(batch.first.type) : inputs == Inputs::kScoresOrLabels;
}

// Returns False, with nothing changed, for inputs that the kernel cannot take as they are.
PyObject* update(PyObject* self, PyObject* const* arguments, ssize_t count) {
  const auto& binding = *reinterpret_cast<const Binding*>(PyBytes_AsString(PyTuple_GetItem(self, 0)));
  const Inputs inputs = binding.kernel->inputs;
  Description tensors[2];
  Input first, second;
  if (count != (inputs == Inputs::kProbabilities ? 1 : 2) || !read_input(binding, arguments[0], tensors[0], first))
    return PyBool_FromLong(false);
  second = first;
  Batch batch;
  copy_parameters(binding.blank, batch);
  if ((count == 2 && !read_input(binding, arguments[1], tensors[1], second)) ||
      !find_dims(binding.shapes, batch.classes, first, second) || !describe_inputs(first, second, batch) ||
      !accepts(inputs, batch) || !locate_states(binding, batch))
    return PyBool_FromLong(false);

  if (batch.rows * (count == 2 ? row_bytes(batch) : batch.classes * size_of(first.type)) >= kLargeBytes) {
    const int threads = int(larger(1L, as_number(PyObject_CallNoArgs(binding.get_num_threads))));
    PyThreadState* interpreter = PyEval_SaveThread();
    binding.kernel->run(batch, threads);
    PyEval_RestoreThread(interpreter);
  } else if (batch.rows) {
    binding.kernel->run(batch, 1);
  }
  return PyBool_FromLong(true);
}

PyMethodDef update_method{"update", update, METH_FASTCALL, nullptr};

}  // namespace

// Returns the kernel `name` as a function of its inputs, or False if there is none. `capsule` may be None.
// `states` is a tuple of rows_seen, bad_labels, bad_scores and the statistic's three own, or None for each.
extern "C" __attribute__((visibility("default"))) PyObject* metricbench_bind(const char* name, Shapes shapes,
                                                                             const Batch* blank, PyObject* states,
                                                                             PyObject* capsule, PyObject* to_dlpack,
                                                                             PyObject* tensor_type,
                                                                             PyObject* get_num_threads) {
  auto exchange = static_cast<const DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule, "dlpack_exchange_api"));
  PyErr_Clear();
  while (exchange && (exchange->major != 1 || !exchange->describe)) exchange = exchange->older;
  const auto state = [&](int place) {
    PyObject* item = PyTuple_GetItem(states, place);
    return item == &_Py_NoneStruct ? nullptr : item;
  };
  const Binding binding{
      *blank,   shapes,    state(0),    state(1),       state(2), {state(3), state(4), state(5)}, find_kernel(name),
      exchange, to_dlpack, tensor_type, get_num_threads};
  if (!binding.kernel) return PyBool_FromLong(false);
  PyObject* bytes = PyBytes_FromStringAndSize(reinterpret_cast<const char*>(&binding), sizeof binding);
  PyObject* self = bytes ? PyTuple_Pack(5, bytes, states, to_dlpack, tensor_type, get_num_threads) : nullptr;
  PyObject* function = self ? PyCFunction_NewEx(&update_method, self, nullptr) : nullptr;
  Py_DecRef(bytes);
  Py_DecRef(self);
  return function;
}
