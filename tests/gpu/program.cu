// Prints the memory that it sees, the results of allocating 1 and 3 GiB, and the seconds that its kernels
// took.
#include <chrono>
#include <cstdio>

__global__ void churn(float *values) {
    float value = values[blockIdx.x * blockDim.x + threadIdx.x];
    for (int step = 0; step < 20000; step++) value = value * 0.999f + 1;
    values[blockIdx.x * blockDim.x + threadIdx.x] = value;
}

int main() {
    size_t free, total;
    float *values, *more;
    cudaMemGetInfo(&free, &total);
    cudaError_t small = cudaMalloc(&values, 1ul << 30), large = cudaMalloc(&more, 3ul << 30);
    auto start = std::chrono::steady_clock::now();
    for (int launch = 0; launch < 4000; launch++) churn<<<4096, 256>>>(values);
    if (cudaDeviceSynchronize() != cudaSuccess) return 1;
    std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    printf("%zu %s %s %f\n", total, cudaGetErrorName(small), cudaGetErrorName(large), took.count());
}
