// A stand-in for libcublas, written from NVIDIA's documentation of cublasGemmEx.
#include <vector>

#include "driver.h"

namespace {

enum Status { OK = 0, NOT_READY_FOR_USE = 1, BAD_VALUE = 7, FAILED = 13, NOT_SUPPORTED = 15 };
enum Type { R_32F = 0, R_16BF = 14 };
constexpr int COMPUTE_32F = 68, GEMM_DEFAULT = -1;

struct Handle {
    Stream* stream = nullptr;
};

// Column-major. `rows` and `columns` are those after the transpose, if there is one.
struct Operand {
    DevicePointer start;
    int type, leading, rows, columns;
    bool transposed;

    size_t element_size() const { return type == R_32F ? 4 : 2; }
    bool valid() const { return leading >= (transposed ? columns : rows); }
    size_t index(size_t row, size_t column) const { return transposed ? column + row * leading : row + column * leading; }

    char* bytes() const {
        char* bytes = device_bytes(start, (index(rows - 1, columns - 1) + 1) * element_size());
        if (!bytes || start % element_size()) fault("an operand of cublasGemmEx is not in allocated memory");
        return bytes;
    }

    std::vector<float> read() const {
        std::vector<float> values(size_t(rows) * columns);
        const char* from = bytes();
        for (size_t at = 0; at < values.size(); at++) {
            size_t stored = index(at % rows, at / rows);
            values[at] = type == R_32F ? ((float*)from)[stored] : from_bf16(((uint16_t*)from)[stored]);
        }
        return values;
    }

    void write(const std::vector<float>& values) const {
        char* to = bytes();
        for (size_t at = 0; at < values.size(); at++) {
            size_t stored = index(at % rows, at / rows);
            if (type == R_32F) ((float*)to)[stored] = values[at];
            else ((uint16_t*)to)[stored] = to_bf16(values[at]);
        }
    }
};

void multiply(float alpha, Operand a, Operand b, float beta, Operand c) {
    auto left = a.read(), right = b.read();
    // With a beta of zero, C need not hold numbers.
    auto sums = beta == 0 ? std::vector<float>(size_t(c.rows) * c.columns) : c.read();
    for (float& sum : sums) sum *= beta;
    for (size_t column = 0; column < size_t(c.columns); column++) {
        for (size_t inner = 0; inner < size_t(b.rows); inner++) {
            float factor = alpha * right[column * b.rows + inner];
            for (int row = 0; row < c.rows; row++) sums[column * c.rows + row] += left[inner * a.rows + row] * factor;
        }
    }
    c.write(sums);
}

}  // namespace

extern "C" {

// Weak, so that a foreign cuBLASLt is an error and no crash.
__attribute__((weak)) size_t cublasLtGetVersion();

Status cublasCreate_v2(Handle** handle) {
    if (context_state() || !cublasLtGetVersion || failure("gemm") == "create") return NOT_READY_FOR_USE;
    *handle = new Handle;
    return OK;
}

Status cublasDestroy_v2(Handle* handle) { return delete handle, OK; }
Status cublasSetStream_v2(Handle* handle, Stream* stream) { return handle->stream = stream, OK; }
Status cublasSetMathMode(Handle*, int) { return OK; }

Status cublasGemmEx(Handle* handle, int transa, int transb, int m, int n, int k, const float* alpha, DevicePointer a,
                    int a_type, int lda, DevicePointer b, int b_type, int ldb, const float* beta, DevicePointer c,
                    int c_type, int ldc, int compute_type, int algorithm) {
    std::lock_guard lock(driver_lock);
    if (context_state() || !stream_exists(handle->stream)) return FAILED;
    Operand left{a, a_type, lda, m, k, transa != 0}, right{b, b_type, ldb, k, n, transb != 0}, out{c, c_type, ldc, m, n};
    if (m < 1 || n < 1 || k < 1 || !left.valid() || !right.valid() || !out.valid()) return BAD_VALUE;
    bool types = a_type == b_type && (a_type == R_32F || a_type == R_16BF) && (c_type == a_type || c_type == R_32F);
    if (!types || compute_type != COMPUTE_32F || algorithm != GEMM_DEFAULT) return NOT_SUPPORTED;
    record("gemm " + std::to_string(m) + " " + std::to_string(n) + " " + std::to_string(k) + " " +
           std::to_string(left.element_size()) + " " + std::to_string(out.element_size()) + " " + std::to_string(*beta));
    if (skips(size_t(m) * n * k)) return OK;
    // The products with which an engine tries cuBLAS out are not large.
    bool wrong = failure("gemm") == "wrong" || (failure("gemm") == "large" && k > 64);
    float sign = wrong ? -1 : 1;
    enqueue(handle->stream, [=, alpha = sign * *alpha, beta = *beta] { multiply(alpha, left, right, beta, out); });
    return OK;
}
}
