// As much of CUDA C++ as CubeCL writes for our kernels, for g++. What is missing fails to compile.
#pragma once

#include "abi.h"

using size_t = unsigned long;
constexpr int warpSize = 32;

#define __CUDA_ARCH__ 800
#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(threads)
// For functions that touch only a lane's own values.
#define LOCAL __attribute__((no_sanitize("address", "alignment"))) inline

extern "C" int printf(const char*, ...);

// Numbers.

#define UNARY(name) float name(float) asm(#name "f"); double name(double) asm(#name);
#define BINARY(name, real) float name(float, float) asm(#real "f"); double name(double, double) asm(#real);
UNARY(exp) UNARY(expm1) UNARY(log) UNARY(sqrt) UNARY(sin) UNARY(cos) UNARY(tanh) UNARY(erf)
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint)
BINARY(min, fmin) BINARY(max, fmax) BINARY(pow, pow) BINARY(fmod, fmod)
float fma(float, float, float) asm("fmaf");
LOCAL float pow(float base, int exponent) { return pow(base, float(exponent)); }
LOCAL float rsqrt(float x) { return 1 / sqrt(x); }
LOCAL bool isnan(float x) { return x != x; }
LOCAL bool isinf(float x) { return __builtin_isinf(x); }

template <class T> LOCAL T min(T a, T b) { return a < b ? a : b; }
template <class T> LOCAL T max(T a, T b) { return a > b ? a : b; }
template <class T> LOCAL T abs(T x) { return x < 0 ? -x : x; }
LOCAL unsigned __umulhi(unsigned a, unsigned b) { return size_t(a) * b >> 32; }
LOCAL unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return __uint128_t(a) * b >> 64; }
LOCAL int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }
#define __popc __builtin_popcount
#define __ffs __builtin_ffs

#define ARITHMETIC(EACH) EACH(+) EACH(-) EACH(*) EACH(/)

template <card::Element element>
struct Half {
    unsigned short bits;
    Half() = default;
    template <class T> LOCAL Half(T x) : bits(element == card::BF16 ? card_to_bf16(x) : card_to_f16(x)) {}
    LOCAL operator float() const {
        return element == card::BF16 ? __builtin_bit_cast(float, unsigned(bits) << 16) : card_from_f16(bits);
    }
    LOCAL Half operator-() const { return -float(*this); }
#define EACH(op) LOCAL Half operator op(Half other) const { return float(*this) op float(other); }
    ARITHMETIC(EACH)
#undef EACH
};

template <class T>
struct alignas(4) Pair {
    T x, y;
    LOCAL Pair operator-() const { return {-x, -y}; }
#define EACH(op) LOCAL Pair operator op(Pair other) const { return {x op other.x, y op other.y}; }
    ARITHMETIC(EACH)
#undef EACH
};

using __nv_bfloat16 = Half<card::BF16>;
using __half = Half<card::F16>;
using __nv_bfloat162 = Pair<__nv_bfloat16>;
using __half2 = Pair<__half>;

#define HALF_UNARY(one, two, real)                                   \
    template <class T> LOCAL T one(T a) { return real(float(a)); } \
    template <class T> LOCAL T two(T a) { return {one(a.x), one(a.y)}; }
#define HALF_BINARY(one, two, real)                                                 \
    template <class T> LOCAL T one(T a, T b) { return real(float(a), float(b)); } \
    template <class T> LOCAL T two(T a, T b) { return {one(a.x, b.x), one(a.y, b.y)}; }
HALF_UNARY(hexp, h2exp, exp) HALF_UNARY(hlog, h2log, log) HALF_UNARY(htanh, h2tanh, tanh)
HALF_UNARY(hsqrt, h2sqrt, sqrt) HALF_UNARY(hrsqrt, h2rsqrt, rsqrt) HALF_UNARY(__habs, __habs2, fabs)
HALF_BINARY(__hmin, __hmin2, min) HALF_BINARY(__hmax, __hmax2, max)
template <class T> LOCAL T __hfma(T a, T b, T c) { return fma(a, b, c); }
template <class T> LOCAL bool __hisnan(T a) { return isnan(a); }

// Blocks and warps. CubeCL's mask is always `__activemask()`: the lanes that reach the same line.

template <class T>
LOCAL T shuffle(int line, card::Exchange kind, T value, unsigned operand) {
    union { size_t bits = 0; T value; } word;
    word.value = value;
    word.bits = card_exchange(line, kind, word.bits, operand);
    return word.value;
}

#define __syncthreads() card_sync_block(__LINE__)
#define __threadfence()
#define __activemask() unsigned(card_exchange(__LINE__, card::BALLOT, 1, 0))
#define __syncwarp() __activemask()
#define __shfl_sync(mask, value, lane) shuffle(__LINE__, card::INDEX, value, lane)
#define __shfl_xor_sync(mask, value, bits) shuffle(__LINE__, card::XOR, value, bits)
#define __shfl_up_sync(mask, value, distance) shuffle(__LINE__, card::UP, value, distance)
#define __shfl_down_sync(mask, value, distance) shuffle(__LINE__, card::DOWN, value, distance)
#define __ballot_sync(mask, vote) unsigned(card_exchange(__LINE__, card::BALLOT, vote, 0))
#define __any_sync(mask, vote) (__ballot_sync(mask, vote) != 0)
#define __all_sync(mask, vote) card_exchange(__LINE__, card::ALL, vote, 0)
#define __cvta_generic_to_shared(pointer) size_t((const char*)(pointer) - card_shared)

// Tensor cores.

namespace nvcuda::wmma {

enum Use { matrix_a, matrix_b, accumulator };
enum Layout { row_major, col_major, mem_row_major = row_major, mem_col_major = col_major };
namespace precision { struct tf32; }

template <class T> struct Stored { using Type = float; static constexpr auto element = card::F32; };
template <> struct Stored<precision::tf32> { using Type = float; static constexpr auto element = card::TF32; };
template <card::Element kind> struct Stored<Half<kind>> { using Type = Half<kind>; static constexpr auto element = kind; };

template <Use use, int m, int n, int k, class T, Layout layout = row_major>
struct fragment {
    static constexpr int rows = use == matrix_b ? n : m, columns = use == accumulator ? n : k;
    static constexpr int num_elements = rows * columns / warpSize;
    static constexpr bool by_rows = (layout == row_major) != (use == matrix_b);
    using Value = typename Stored<T>::Type;
    Value x[num_elements];
    LOCAL operator card::Fragment() const { return {(void*)x, Stored<T>::element, rows, columns}; }
};

template <class F, class T>
LOCAL void fill_fragment(F& matrix, T value) {
    for (auto& held : matrix.x) held = value;
}

template <class F>
LOCAL void load_matrix_sync(F& matrix, const typename F::Value* from, unsigned stride,
                            Layout layout = F::by_rows ? row_major : col_major, int line = __builtin_LINE()) {
    card_move_matrix(line, matrix, from, stride, layout == row_major, false);
}

template <class F>
LOCAL void store_matrix_sync(typename F::Value* to, const F& matrix, unsigned stride, Layout layout,
                             int line = __builtin_LINE()) {
    card_move_matrix(line, matrix, to, stride, layout == row_major, true);
}

template <class D, class A, class B>
LOCAL void mma_sync(D& d, const A& a, const B& b, const D& c, int line = __builtin_LINE()) {
    card_multiply(line, d, a, b, c);
}

LOCAL float __float_to_tf32(float x) {
    return __builtin_bit_cast(float, (__builtin_bit_cast(unsigned, x) + 0x1000) & ~0x1fffu);
}

}  // namespace nvcuda::wmma

// Inline PTX. The stand-in NVRTC turns `a.b %0, {%1, %2};` into `ptx_a_b(line, ...)`, with its operands in order.

#define MMA(shape, type, element, depth)                                                                  \
    LOCAL void ptx_mma_sync_aligned_##shape##_row_col_f32_##type##_##type##_f32(                         \
        int line, float& d0, float& d1, float& d2, float& d3, unsigned a0, unsigned a1, unsigned a2,      \
        unsigned a3, unsigned b0, unsigned b1, float c0, float c1, float c2, float c3) {                  \
        unsigned a[] = {a0, a1, a2, a3}, b[] = {b0, b1};                                                  \
        float c[] = {c0, c1, c2, c3};                                                                     \
        card::Fragment sums{c, card::F32, 16, 8};                                                         \
        card_multiply(line, sums, {a, card::element, 16, depth}, {b, card::element, 8, depth}, sums);     \
        d0 = c[0], d1 = c[1], d2 = c[2], d3 = c[3];                                                       \
    }
MMA(m16n8k16, bf16, BF16, 16) MMA(m16n8k16, f16, F16, 16) MMA(m16n8k8, tf32, TF32, 8)

// A result's registers are the fields of one vector, so the first leads to the others.
#define ROWS(suffix, transpose, count, ...)                                                                \
    LOCAL void ptx_ldmatrix_sync_aligned_m8n8_##suffix##_shared__cta_b16(int line, unsigned& first,        \
                                                                         __VA_ARGS__ unsigned address) {   \
        card_move_rows(line, &first, count, address, transpose, false);                                    \
    }
ROWS(x1, false, 1) ROWS(x2, false, 2, unsigned&,) ROWS(x4, false, 4, unsigned&, unsigned&, unsigned&,)
ROWS(x1_trans, true, 1) ROWS(x2_trans, true, 2, unsigned&,) ROWS(x4_trans, true, 4, unsigned&, unsigned&, unsigned&,)

LOCAL void ptx_movmatrix_sync_aligned_m8n8_trans_b16(int line, unsigned& to, unsigned from) {
    unsigned lane = threadIdx.x % warpSize, source = lane % 4 * 8 + lane / 8, shift = lane / 4 % 2 * 16;
    unsigned low = shuffle(line, card::INDEX, from, source), high = shuffle(line, card::INDEX, from, source + 4);
    to = (low >> shift & 0xffff) | (high >> shift) << 16;
}

LOCAL void ptx_cvt_rn_bf16x2_f32(int, unsigned& word, float high, float low) {
    word = unsigned(card_to_bf16(high)) << 16 | card_to_bf16(low);
}

LOCAL void ptx_ex2_approx_ftz_f32(int, float& power, float x) { power = x < -126 ? 0 : pow(2.0f, x); }

// `cp.async`. Its target holds NaN from the start of the copy until its thread waits, so that a missing wait
// shows, and so does a copy over what another warp has yet to read.
struct alignas(16) Copied { unsigned words[4]; };
struct Copies {
    unsigned count;
    struct { Copied* to; const Copied* from; } pending[64];
};
LOCAL Copies& own_copies() {
    static Copies of_threads[1024];
    return of_threads[(threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x];
}

inline void ptx_cp_async_cg_shared__cta_global(int, unsigned address, const void* from, int size, int read) {
    Copies& copies = own_copies();
    if (size != 16 || read != 16 || copies.count == 64) __builtin_trap();
    Copied* to = (Copied*)(card_shared + address);
    *to = {~0u, ~0u, ~0u, ~0u};
    copies.pending[copies.count++] = {to, (const Copied*)from};
}

inline void ptx_cp_async_wait_all(int) {
    Copies& copies = own_copies();
    for (unsigned index = 0; index < copies.count; index++) *copies.pending[index].to = *copies.pending[index].from;
    copies.count = 0;
}

LOCAL void ptx_max_NaN_f32(int, float& result, float a, float b) { result = a != a || a > b ? a : b; }
LOCAL void ptx_min_NaN_f32(int, float& result, float a, float b) { result = a != a || a < b ? a : b; }
