/* Charging memory to the share. Bytes are reserved before the driver is asked, and given back after it frees.
 */
#pragma once
#include "ledger.h"

enum kind {
    POINTER = 1,
    MANAGED_POINTER,
    POOL_POINTER,
    ARRAY,
    HANDLE,
    MAPPING,
    EXECUTABLE,
    GREEN_CONTEXT,
    CAPTURE
};

/* Something that the driver made, under the handle or address that the program knows it by. */
struct block {
    uint64_t key;
    int64_t bytes;
    void *owner; /* a context, a pool or a VMM allocation, by kind */
    uint8_t kind, gpu;
};

/* The three kinds of pointer are all found as POINTER. */
bool blocks_put(struct block block);
bool blocks_get(enum kind kind, uint64_t key, struct block *block);
bool blocks_take(enum kind kind, uint64_t key, struct block *block);
void blocks_drop_owned(void *owner, void (*dropped)(const struct block *));

/* Tries again after clearing out ended processes and our own pools' spare memory. */
bool memory_reserve(struct gpu *gpu, int64_t bytes);
void memory_refund(const struct block *block);
/* What the driver would take for a request. Sizes beyond any card saturate. */
int64_t memory_rounded(uint64_t bytes);
bool has_managed_memory(struct gpu *gpu);

struct gpu *gpu_of_current_context(CUcontext *context);
/* The GPU stays NULL for host memory. Another tenant's GPU is an error. */
CUresult gpu_of_location(CUmemLocation location, struct gpu **gpu);
/* `observed` is NVML's figure for this process. */
void overhead_correct(struct gpu *gpu, int64_t observed);

void pools_settle(struct gpu *gpu, bool trim);
void pool_refund(const struct block *block);
void graphs_settle(struct gpu *gpu, bool trim);

extern pthread_mutex_t blocks_lock, pools_lock;
