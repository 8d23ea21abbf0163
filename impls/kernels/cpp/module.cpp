// Makes a kernel a Python built-in function that takes tensors. On a small batch, asking a tensor for its
// shape, type and address from Python would take longer than the kernel does, so that happens here.
#include <stdlib.h>

#include "abi.h"
#include "kernels.h"
#include "layout.h"

namespace {

constexpr Index kLargeBytes = 2 * kTaskBytes;

// The function's `self` is a tuple of this struct, as bytes, and of the objects that it points to.
struct Binding {
  Batch blank;  // has the statistic's parameters
  Shapes shapes;
  PyObject *rows_seen, *bad_labels, *bad_scores, *state[kStates];  // tensors, or null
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
  for (int i = 0; i < kStates; ++i)
    if (!locate(binding, binding.state[i], batch.state[i])) return false;
  return locate(binding, binding.rows_seen, batch.rows_seen) && locate(binding, binding.bad_labels, batch.bad_labels) &&
         locate(binding, binding.bad_scores, batch.bad_scores);
}

// Copying the whole batch would add some percent to a small update.
void copy_parameters(const Batch& from, Batch& to) {
  to.classes = from.classes, to.k = from.k, to.bins = from.bins, to.margin = from.margin, to.threshold = from.threshold;
  to.has_ignore_index = from.has_ignore_index, to.ignore_index = from.ignore_index;
}

bool accepts(Inputs inputs, const Batch& batch) {
  if (batch.rows && !(batch.first.data && batch.second.data)) return false;
  if (inputs == Inputs::kValues) return true;
  return batch.has_scores ? is_float(batch.first.type) : inputs == Inputs::kScoresOrLabels;
}

const Binding& binding_of(PyObject* self) {
  return *reinterpret_cast<const Binding*>(PyBytes_AsString(PyTuple_GetItem(self, 0)));
}

// Fills in the batch. Returns false for inputs that the kernel cannot take as they are.
INLINE bool describe_batch(const Binding& binding, Input& first, Input& second, Batch& batch) {
  copy_parameters(binding.blank, batch);
  const bool described = binding.shapes == Shapes::kImages
                             ? describe_images(first, second, batch)
                             : find_dims(binding.shapes, batch.classes, first, second) &&
                                   describe_inputs(first, second, batch);
  return described && accepts(binding.kernel->inputs, batch) && locate_states(binding, batch);
}

INLINE void run(const Binding& binding, const Batch& batch, Index bytes_a_row) {
  if (batch.rows * bytes_a_row >= kLargeBytes) {
    const int threads = int(larger(1L, as_number(PyObject_CallNoArgs(binding.get_num_threads))));
    PyThreadState* interpreter = PyEval_SaveThread();
    binding.kernel->run(batch, threads);
    PyEval_RestoreThread(interpreter);
  } else if (batch.rows) {
    binding.kernel->run(batch, 1);
  }
}

// Returns False, with nothing changed, for inputs that the kernel cannot take as they are.
PyObject* update(PyObject* self, PyObject* const* arguments, ssize_t count) {
  const Binding& binding = binding_of(self);
  Description tensors[2];
  Input first, second;
  if (count != (binding.kernel->inputs == Inputs::kProbabilities ? 1 : 2) ||
      !read_input(binding, arguments[0], tensors[0], first))
    return PyBool_FromLong(false);
  second = first;
  Batch batch;
  if ((count == 2 && !read_input(binding, arguments[1], tensors[1], second)) ||
      !describe_batch(binding, first, second, batch))
    return PyBool_FromLong(false);
  const Index bytes_a_row = count == 2 ? row_bytes(batch) : batch.classes * size_of(first.type);
  run(binding, batch, binding.shapes == Shapes::kImages ? kPixelBytes : bytes_a_row);
  return PyBool_FromLong(true);
}

// Returns the values of an ordinary int64 tensor of shape (size,) on the CPU, or null for anything else.
const Index* read_counts(const Binding& binding, PyObject* object, Index size) {
  PyObject* type = PyObject_Type(object);
  Py_DecRef(type);
  Description tensor;
  if (type != binding.tensor_type || !tensor.read(binding, object)) return nullptr;
  const bool fits = tensor.device_type == kDLCPU && tensor.code == kDLInt && tensor.bits == 64 && tensor.data &&
                    tensor.ndim == 1 && tensor.shape[0] == size && tensor.strides && tensor.strides[0] == 1;
  return fits ? reinterpret_cast<const Index*>(tensor.data + tensor.byte_offset) : nullptr;
}

// Returns a new int64 tensor whose values are `value(0)`, `value(1)` and so on, or null.
template <class Value>
PyObject* new_counts(const Binding& binding, Index size, Value value) {
  struct alignas(16) Header {
    DLManagedTensorVersioned managed;
    int64_t size, stride;
  };
  auto* header = static_cast<Header*>(malloc(sizeof(Header) + size * sizeof(Index)));
  if (!header) return nullptr;
  auto* values = reinterpret_cast<Index*>(header + 1);
  for (Index i = 0; i < size; ++i) values[i] = value(i);
  char* const data = reinterpret_cast<char*>(values);
  const DLTensor tensor{data, kDLCPU, 0, 1, kDLInt, 64, 1, &header->size, &header->stride, 0};
  *header = {{1, 0, nullptr, [](DLManagedTensorVersioned* managed) { free(managed); }, 0, tensor}, size, 1};
  PyObject* made = nullptr;
  if (binding.exchange->adopt(&header->managed, &made) != 0) return PyErr_Clear(), nullptr;
  return made;
}

// Does a whole update of torchmetrics' multiclass stat scores, for the kernels Hits (the micro average) and ClassCounts.
// In torch, the four additions alone take several times as long as a small batch's kernel.
//
// Takes preds, target, tp, fp, tn and fn, and returns the last four as new tensors. It overwrites the kernel's states.
// Returns False unless the labels are int64 and valid, and the predictions are scores or, with none ignored, such labels.
PyObject* add_stat_scores(PyObject* self, PyObject* const* arguments, ssize_t count) {
  const Binding& binding = binding_of(self);
  Description tensors[2];
  Input first, second;
  Batch batch;
  if (count != 6 || !binding.exchange || !binding.exchange->adopt ||
      !read_input(binding, arguments[0], tensors[0], first) || !read_input(binding, arguments[1], tensors[1], second) ||
      !describe_batch(binding, first, second, batch) || !batch.rows || second.type != kInt64)
    return PyBool_FromLong(false);
  const bool are_scores = batch.has_scores && first.ndim == second.ndim + 1;
  const bool are_labels = first.type == kInt64 && first.ndim == second.ndim && !batch.has_ignore_index;
  if (!are_scores && !are_labels) return PyBool_FromLong(false);

  const bool micro = !batch.state[1];
  const Index cells = micro ? 1 : batch.classes;
  for (void* state : batch.state)
    if (state) __builtin_memset(state, 0, cells * sizeof(Index));
  *batch.rows_seen = *batch.bad_labels = 0;
  run(binding, batch, row_bytes(batch));

  const Index *tp = read_counts(binding, arguments[2], cells), *fp = read_counts(binding, arguments[3], cells),
              *tn = read_counts(binding, arguments[4], cells), *fn = read_counts(binding, arguments[5], cells);
  if (*batch.bad_labels || !tp || !fp || !tn || !fn) return PyBool_FromLong(false);
  const Index *hits = counters_of(batch, 0), *predicted = micro ? batch.rows_seen : counters_of(batch, 1),
              *actual = micro ? batch.rows_seen : counters_of(batch, 2);
  const Index decisions = *batch.rows_seen * (micro ? batch.classes : 1);
  PyObject* const sums[] = {
      new_counts(binding, cells, [&](Index i) { return tp[i] + hits[i]; }),
      new_counts(binding, cells, [&](Index i) { return fp[i] + predicted[i] - hits[i]; }),
      new_counts(binding, cells, [&](Index i) { return tn[i] + decisions - predicted[i] - actual[i] + hits[i]; }),
      new_counts(binding, cells, [&](Index i) { return fn[i] + actual[i] - hits[i]; })};
  const bool made = sums[0] && sums[1] && sums[2] && sums[3];
  PyObject* result = made ? PyTuple_Pack(4, sums[0], sums[1], sums[2], sums[3]) : PyBool_FromLong(false);
  for (PyObject* sum : sums) Py_DecRef(sum);
  return result;
}

PyMethodDef update_method{"update", update, METH_FASTCALL, nullptr};
PyMethodDef stat_scores_method{"add_stat_scores", add_stat_scores, METH_FASTCALL, nullptr};

}  // namespace

// Returns the kernel `name` as a function of its inputs, or False if there is none. `capsule` may be None.
// `states` is a tuple of rows_seen, bad_labels, bad_scores and the statistic's four own, or None for each.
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
  const Binding binding{*blank,
                        shapes,
                        state(0),
                        state(1),
                        state(2),
                        {state(3), state(4), state(5), state(6)},
                        find_kernel(name),
                        exchange,
                        to_dlpack,
                        tensor_type,
                        get_num_threads};
  if (!binding.kernel) return PyBool_FromLong(false);
  PyObject* bytes = PyBytes_FromStringAndSize(reinterpret_cast<const char*>(&binding), sizeof binding);
  PyObject* self = bytes ? PyTuple_Pack(5, bytes, states, to_dlpack, tensor_type, get_num_threads) : nullptr;
  PyObject* function = self ? PyCFunction_NewEx(&update_method, self, nullptr) : nullptr;
  Py_DecRef(bytes);
  Py_DecRef(self);
  return function;
}

// Returns `add_stat_scores` for the kernel and the states of a function that `metricbench_bind` made, given its `self`.
extern "C" __attribute__((visibility("default"))) PyObject* metricbench_bind_stat_scores(PyObject* self) {
  return PyCFunction_NewEx(&stat_scores_method, self, nullptr);
}
