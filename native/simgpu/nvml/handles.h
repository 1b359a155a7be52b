#pragma once
#include "board.h"
#include "driver_api.h"

#define API __attribute__((visibility("default"))) nvmlReturn_t

struct nvmlDevice_st {
    struct card card;
};

nvmlReturn_t check_device(nvmlDevice_t device);

#define CHECK(device)                                \
    do {                                             \
        nvmlReturn_t checked = check_device(device); \
        if (checked != NVML_SUCCESS) return checked; \
    } while (0)

#define GIVE(out, value) return (out) ? (*(out) = (value), NVML_SUCCESS) : NVML_ERROR_INVALID_ARGUMENT
