/* Linear copies and fills. Their time is that of a 100 GB/s link; their data moves at once, unless it is
 * large enough to exhaust a host that is smaller than the card. Other shapes take a microsecond and move
 * nothing. */
#include "driver.h"

#define BYTES_PER_NANOSECOND 100
#define LARGEST_KEPT (64 * MIB)

static CUresult check_range(const void *pointer, size_t size) {
    LOCKED;
    CUdeviceptr start, address = (uintptr_t)pointer;
    struct block *block = block_at(address, &start);
    if (!block) return CUDA_SUCCESS;
    block->touched |= size <= LARGEST_KEPT;
    REQUIRE(size <= block->size && address - start <= block->size - size);
    return CUDA_SUCCESS;
}

CUresult transfer(CUstream stream, void *to, const void *from, size_t size, bool wait) {
    REQUIRE(to || !size);
    TRY(check_range(to, size));
    TRY(check_range(from, size));
    TRY(submit(stream, MICROSECOND + size / BYTES_PER_NANOSECOND, false));
    if (from && size <= LARGEST_KEPT) memmove(to, from, size);
    return wait ? cuStreamSynchronize(stream) : CUDA_SUCCESS;
}

static CUresult fill(CUstream stream, CUdeviceptr to, unsigned value, size_t width, size_t count) {
    TRY(transfer(stream, (void *)to, NULL, width * count, false));
    for (size_t index = 0; width * count <= LARGEST_KEPT && index < count; index++)
        memcpy((char *)to + index * width, &value, width);
    return CUDA_SUCCESS;
}

#define COPY(stream, wait) return transfer(stream, (void *)to, (const void *)from, size, wait)

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) { COPY(NULL, true); }
CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size) { COPY(NULL, true); }
CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size) { COPY(NULL, true); }
CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t size) { COPY(NULL, false); }
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream on) { COPY(on, false); }
CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream on) { COPY(on, false); }
CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream on) { COPY(on, false); }
CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream on) { COPY(on, false); }

#define FILL(stream) return fill(stream, to, value, sizeof value, count)

CUresult cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t count) { FILL(NULL); }
CUresult cuMemsetD16_v2(CUdeviceptr to, unsigned short value, size_t count) { FILL(NULL); }
CUresult cuMemsetD32_v2(CUdeviceptr to, unsigned value, size_t count) { FILL(NULL); }
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream on) { FILL(on); }
CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count, CUstream on) { FILL(on); }
CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream on) { FILL(on); }
