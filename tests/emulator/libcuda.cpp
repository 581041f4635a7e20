// Stands in for CUDA's driver library. It is compiled against NVIDIA's cuda.h, so it reads each
// argument where the real one does, and hands it to cupy_model.py as a list of numbers.
#include <cuda.h>

#include <cstdint>

static int (*handler)(const char* name, const uint64_t* words, int count);

template <typename... Words>
static CUresult pass_on(const char* name, Words... words) {
  const uint64_t listed[] = {(uint64_t)words...};
  return (CUresult)handler(name, listed, sizeof...(words));
}

static CUgraphNode only(const CUgraphNode* nodes, size_t count) {
  return count == 1 ? nodes[0] : nullptr;
}

extern "C" {

void set_handler(decltype(handler) given) { handler = given; }

CUresult cuGetErrorName(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : nullptr;
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  *flags = 0;
  return pass_on("is_open", device, active);
}

CUresult cuPointerGetAttribute(void* data, CUpointer_attribute attribute, CUdeviceptr pointer) {
  if (attribute != CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) return CUDA_ERROR_INVALID_VALUE;
  return pass_on("locate", pointer, data);
}

CUresult cuCtxGetCurrent(CUcontext* context) { return pass_on("context", context); }

CUresult cuGraphCreate(CUgraph* graph, unsigned flags) {
  return flags ? CUDA_ERROR_INVALID_VALUE : pass_on("create", graph);
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS* p) {
  if (p->extra || p->kern || p->ctx) return CUDA_ERROR_INVALID_VALUE;
  return pass_on("add_kernel", node, graph, only(after, count), p->func, p->kernelParams,
                 p->sharedMemBytes, p->gridDimX, p->gridDimY, p->gridDimZ, p->blockDimX,
                 p->blockDimY, p->blockDimZ);
}

CUresult cuGraphAddMemsetNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
                              size_t count, const CUDA_MEMSET_NODE_PARAMS* p, CUcontext context) {
  if (p->height != 1 || p->elementSize != 1) return CUDA_ERROR_INVALID_VALUE;
  return pass_on("add_memset", node, graph, only(after, count), context, p->dst, p->value,
                 p->width);
}

CUresult cuGraphAddMemcpyNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
                              size_t count, const CUDA_MEMCPY3D* p, CUcontext context) {
  const bool plain = p->srcMemoryType == CU_MEMORYTYPE_DEVICE &&
                     p->dstMemoryType == CU_MEMORYTYPE_DEVICE && p->Height == 1 && p->Depth == 1 &&
                     !p->srcXInBytes && !p->dstXInBytes && !p->reserved0 && !p->reserved1;
  if (!plain) return CUDA_ERROR_INVALID_VALUE;
  return pass_on("add_memcpy", node, graph, only(after, count), context, p->dstDevice,
                 p->srcDevice, p->WidthInBytes);
}

CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
  return flags ? CUDA_ERROR_INVALID_VALUE : pass_on("instantiate", executable, graph);
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return pass_on("launch", executable, stream);
}

CUresult cuGraphDestroy(CUgraph graph) { return pass_on("destroy", graph); }

CUresult cuGraphExecDestroy(CUgraphExec executable) { return pass_on("destroy", executable); }
}
