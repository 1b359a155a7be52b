/* Device addresses. They are host memory that is reserved and not touched, so copies keep their data.
 * Blocks of one power-of-two size share a region, which makes every lookup constant-time. */
#include "driver.h"

#include <sys/mman.h>

enum { SMALLEST = 9, LARGEST = 38, MOST_BLOCKS = 1 << 22 };

static struct region {
    char *base;
    struct block *blocks;
    uint32_t count, capacity, first_free; /* free blocks are numbered from 1 */
} regions[LARGEST + 1];

static void *reserve(uint64_t size) {
    void *area = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return area == MAP_FAILED ? NULL : area;
}

struct block *block_new(uint64_t size, CUdeviceptr *address) {
    if (size > UINT64_C(1) << LARGEST) return NULL;
    int order = size <= 1 << SMALLEST ? SMALLEST : 64 - __builtin_clzll(size - 1);
    struct region *region = &regions[order];
    if (!region->base) {
        region->capacity = LARGEST + 1 - order < 22 ? 2u << (LARGEST - order) : MOST_BLOCKS;
        region->blocks = reserve(region->capacity * sizeof(struct block));
        char *area = region->blocks ? reserve(((uint64_t)region->capacity << order) + PAGE) : NULL;
        if (!area) return NULL;
        region->base = (char *)round_up((uintptr_t)area, PAGE);
    }
    if (!region->first_free && region->count == region->capacity) return NULL;
    uint32_t index = region->first_free ? region->first_free - 1 : region->count++;
    region->first_free = region->blocks[index].next_free;
    region->blocks[index] = (struct block){.size = size, .live = true};
    *address = (uintptr_t)region->base + ((uint64_t)index << order);
    return &region->blocks[index];
}

static int order_at(CUdeviceptr address) {
    for (int order = SMALLEST; order <= LARGEST; order++)
        if (address - (uintptr_t)regions[order].base < (uint64_t)regions[order].count << order) return order;
    return 0;
}

struct block *block_at(CUdeviceptr address, CUdeviceptr *start) {
    int order = order_at(address);
    if (!order) return NULL;
    uint64_t index = (address - (uintptr_t)regions[order].base) >> order;
    *start = (uintptr_t)regions[order].base + (index << order);
    return regions[order].blocks[index].live ? &regions[order].blocks[index] : NULL;
}

void block_delete(CUdeviceptr address) {
    struct block *block = block_at(address, &address);
    struct region *region = &regions[order_at(address)];
    if (block->touched && block->size >= PAGE) madvise((void *)address, block->size, MADV_DONTNEED);
    *block = (struct block){.next_free = region->first_free};
    region->first_free = block - region->blocks + 1;
}

void blocks_free_all(CUcontext context) {
    for (int order = SMALLEST; order <= LARGEST; order++)
        for (uint64_t index = 0; index < regions[order].count; index++)
            if (regions[order].blocks[index].context == context)
                free_pointer((uintptr_t)regions[order].base + (index << order));
}
