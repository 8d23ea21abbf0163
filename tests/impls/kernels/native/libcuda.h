// Follows the CUDA source, to make a libcuda.so.1 of it that the real cuda-bindings can load. It has two GPUs,
// keeps the driver's rules about contexts, and hands launches to the emulator.
#include <cuda.h>

extern "C" {
// For the tests to read and set.
const char* failing_call;
int launches, loads;
CUstream last_stream;
}

namespace {

struct Function {
  void* code;
  CUcontext context;
};

struct Module {
  const char* image;
  CUcontext context;
};

thread_local CUcontext stack[8];
thread_local int depth;
bool initialised;

CUcontext current() { return depth ? stack[depth - 1] : nullptr; }

}  // namespace

#define REQUIRE(condition, error) \
  if (!(condition)) return CUDA_ERROR_##error
#define ENTER()                                                                  \
  REQUIRE(!failing_call || !strstr(__func__, failing_call), ILLEGAL_ADDRESS); \
  REQUIRE(initialised, NOT_INITIALIZED)

CUresult cuInit(unsigned) {
  initialised = true;
  ENTER();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int index) {
  ENTER();
  REQUIRE(index == 0 || index == 1, INVALID_DEVICE);
  return *device = index, CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  ENTER();
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return *value = 9, CUDA_SUCCESS;
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) return *value = 0, CUDA_SUCCESS;
  REQUIRE(attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, INVALID_VALUE);
  return *value = 2, CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  ENTER();
  return *context = reinterpret_cast<CUcontext>(0x1000L + device), CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  ENTER();
  return *context = current(), CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  ENTER();
  return stack[depth++] = context, CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  REQUIRE(depth, INVALID_CONTEXT);
  *context = stack[--depth];
  ENTER();
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  ENTER();
  REQUIRE(current(), INVALID_CONTEXT);
  REQUIRE(memcmp(image, "\177ELF", 4) == 0, INVALID_IMAGE);
  ++loads;
  return *module = reinterpret_cast<CUmodule>(new Module{static_cast<const char*>(image), current()}), CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule handle, const char* name) {
  ENTER();
  const auto* module = reinterpret_cast<Module*>(handle);
  REQUIRE(module->context == current(), INVALID_HANDLE);
  // The names in a cubin come before its code.
  REQUIRE(memmem(module->image, 8 << 10, name, strlen(name) + 1), NOT_FOUND);
  void* code = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name);
  return *function = reinterpret_cast<CUfunction>(new Function{code, current()}), CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int, size_t shared_bytes) {
  ENTER();
  REQUIRE(reinterpret_cast<Function*>(function)->context == current(), INVALID_CONTEXT);
  return *blocks = shared_bytes > 16 << 10 ? 1 : 16, CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction handle, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** parameters,
                        void** extra) {
  ENTER();
  const auto* function = reinterpret_cast<Function*>(handle);
  REQUIRE(function->context == current(), INVALID_HANDLE);
  REQUIRE(threads == kThreads && grid_y * grid_z * block_y * block_z == 1 && parameters && !extra, INVALID_VALUE);
  ++launches;
  last_stream = stream;
  emulator::launch(function->code, blocks, shared_bytes, *static_cast<const Launch*>(parameters[0]));
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult, const char** text) { return *text = "as the stand-in decided", CUDA_SUCCESS; }

CUresult cuGetProcAddress(const char* name, void** function, int, cuuint64_t, CUdriverProcAddressQueryResult*) {
  void* self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  char second_version[128];
  snprintf(second_version, sizeof second_version, "%s_v2", name);
  *function = dlsym(self, name) ? dlsym(self, name) : dlsym(self, second_version);
  return CUDA_SUCCESS;
}
