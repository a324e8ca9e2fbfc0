// The instructions that a warp's lanes execute together: shuffles, votes and the tensor cores'.
#include "lanes.h"

using namespace card;

float card_from_f16(uint16_t bits) { return from_f16(bits); }
uint16_t card_to_f16(float value) { return to_f16(value); }
uint16_t card_to_bf16(float value) { return to_bf16(value); }

namespace {

template <class Arguments>
struct Lanes {
    void* const (&all)[WARP];
    Arguments& operator[](int lane) const { return *static_cast<Arguments*>(all[lane]); }

    void require_all() const {
        for (void* lane : all) {
            if (!lane) fault("only some of a warp's lanes reach a matrix instruction");
        }
    }
};

struct Exchanged {
    Exchange kind;
    uint64_t value;
    unsigned operand;
    uint64_t result;
};

void exchange(void* const (&all)[WARP]) {
    Lanes<Exchanged> lanes{all};
    uint32_t active = 0, votes = 0;
    for (int lane = 0; lane < WARP; lane++) {
        if (!all[lane]) continue;
        active |= 1u << lane;
        votes |= uint32_t(lanes[lane].value != 0) << lane;
    }
    for (int lane = 0; lane < WARP; lane++) {
        if (!all[lane]) continue;
        auto& [kind, value, operand, result] = lanes[lane];
        int step = operand % WARP;
        int from = kind == INDEX ? step : kind == XOR ? lane ^ step : kind == UP ? lane - step : lane + step;
        if (from < 0 || from >= WARP) from = lane;
        // What comes from an inactive lane is undefined, so it is NaN here.
        result = kind == BALLOT ? votes : kind == ALL ? votes == active : all[from] ? lanes[from].value : ~0ul;
    }
}

int element_size(Element element) { return element <= TF32 ? 4 : 2; }

// Calls `visit(index, row, column)` for each value that a lane holds, as PTX lays out `mma`'s operands:
// tiles of 8 rows, down and then across, in which four lanes share a row. wmma's layout is not documented.
template <class Visit>
void each_value(const Fragment& fragment, int lane, Visit visit) {
    int run = fragment.element == TF32 ? 1 : 2, index = 0;
    for (int column = lane % 4 * run; column < fragment.columns; column += 4 * run) {
        for (int row = lane / 4; row < fragment.rows; row += 8) {
            for (int step = 0; step < run; step++) visit(index++, row, column + step);
        }
    }
}

struct Moved {
    Fragment fragment;
    char* memory;
    unsigned stride;
    bool by_rows, store;
};

template <class Bits>
void move_values(Lanes<Moved> lanes) {
    auto [_, memory, stride, by_rows, store] = lanes[0];
    size_t row_step = by_rows ? stride : 1, column_step = by_rows ? 1 : stride;
    for (int lane = 0; lane < WARP; lane++) {
        Bits* held = static_cast<Bits*>(lanes[lane].fragment.values);
        each_value(lanes[lane].fragment, lane, [&](int index, int row, int column) {
            Bits& kept = reinterpret_cast<Bits*>(memory)[row * row_step + column * column_step];
            store ? kept = held[index] : held[index] = kept;
        });
    }
}

void move_matrix(void* const (&all)[WARP]) {
    Lanes<Moved> lanes{all};
    lanes.require_all();
    auto [fragment, memory, stride, by_rows, store] = lanes[0];
    for (int lane = 1; lane < WARP; lane++) {
        if (lanes[lane].memory != memory || lanes[lane].stride != stride) fault("wmma's lanes differ in address");
    }
    size_t size = element_size(fragment.element);
    if (size_t(memory) % 32) fault("wmma's address is not a multiple of 32 bytes");
    if (stride * size % 16) fault("wmma's stride is not a multiple of 16 bytes");
    auto [lines, length] = by_rows ? std::pair(fragment.rows, fragment.columns) : std::pair(fragment.columns, fragment.rows);
    for (int line = 0; line < lines; line++) check_access(memory + line * size * stride, length * size);
    size == 4 ? move_values<uint32_t>(lanes) : move_values<uint16_t>(lanes);
}

struct Product {
    Fragment d, a, b, c;
};

constexpr int WIDEST = 32;

template <bool transposed>
void gather(Lanes<Product> lanes, Fragment Product::*which, float (&matrix)[WIDEST][WIDEST]) {
    for (int lane = 0; lane < WARP; lane++) {
        Fragment fragment = lanes[lane].*which;
        auto read = [&](auto value) {
            each_value(fragment, lane, [&](int index, int row, int column) {
                (transposed ? matrix[column][row] : matrix[row][column]) = value(index);
            });
        };
        auto halves = static_cast<const uint16_t*>(fragment.values);
        auto words = static_cast<const uint32_t*>(fragment.values);
        // Tensor cores ignore a tf32's lowest 13 bits.
        uint32_t kept = fragment.element == TF32 ? ~0x1fffu : ~0u;
        if (fragment.element == BF16) read([&](int index) { return from_bf16(halves[index]); });
        else if (fragment.element == F16) read([&](int index) { return from_f16(halves[index]); });
        else read([&](int index) { return __builtin_bit_cast(float, words[index] & kept); });
    }
}

void multiply(void* const (&all)[WARP]) {
    Lanes<Product> lanes{all};
    lanes.require_all();
    float a[WIDEST][WIDEST], b[WIDEST][WIDEST], sums[WIDEST][WIDEST];
    gather<false>(lanes, &Product::a, a);
    gather<true>(lanes, &Product::b, b);
    gather<false>(lanes, &Product::c, sums);
    int rows = lanes[0].c.rows, columns = lanes[0].c.columns, depth = lanes[0].a.columns;
    for (int row = 0; row < rows; row++) {
        for (int first = 0; first < columns; first += 8) {
            for (int inner = 0; inner < depth; inner++) {
                for (int step = 0; step < 8; step++) sums[row][first + step] += a[row][inner] * b[inner][first + step];
            }
        }
    }
    for (int lane = 0; lane < WARP; lane++) {
        Fragment d = lanes[lane].d;
        each_value(d, lane, [&](int index, int row, int column) {
            if (d.element == F16) static_cast<uint16_t*>(d.values)[index] = to_f16(sums[row][column]);
            else static_cast<float*>(d.values)[index] = sums[row][column];
        });
    }
}

struct MovedRows {
    unsigned* registers;
    int count;
    unsigned address;
    bool transpose, store;
};

// `ldmatrix` and `stmatrix`: lanes 8i to 8i + 7 give the addresses of the rows of the ith tile of 8 by 8.
void move_rows(void* const (&all)[WARP]) {
    Lanes<MovedRows> lanes{all};
    lanes.require_all();
    auto [_, count, __, transpose, store] = lanes[0];
    for (int tile = 0; tile < count; tile++) {
        uint16_t* rows[8];
        for (int row = 0; row < 8; row++) {
            unsigned address = lanes[8 * tile + row].address;
            if (address % 16) fault("a matrix row's address is not a multiple of 16 bytes");
            check_access(rows[row] = reinterpret_cast<uint16_t*>(card_shared + address), 16);
        }
        for (int lane = 0; lane < WARP; lane++) {
            for (int half = 0; half < 2; half++) {
                int row = lane / 4, column = lane % 4 * 2 + half;
                uint16_t& kept = transpose ? rows[column][row] : rows[row][column];
                uint16_t& held = reinterpret_cast<uint16_t*>(lanes[lane].registers + tile)[half];
                store ? kept = held : held = kept;
            }
        }
    }
}

}  // namespace

unsigned long card_exchange(int line, Exchange kind, unsigned long value, unsigned operand) {
    Exchanged mine{kind, value, operand};
    together(line, exchange, &mine);
    return mine.result;
}

void card_move_matrix(int line, Fragment fragment, const void* memory, unsigned stride, bool by_rows, bool store) {
    Moved mine{fragment, static_cast<char*>(const_cast<void*>(memory)), stride, by_rows, store};
    together(line, move_matrix, &mine);
}

void card_multiply(int line, Fragment d, Fragment a, Fragment b, Fragment c) {
    Product mine{d, a, b, c};
    together(line, multiply, &mine);
}

void card_move_rows(int line, unsigned* registers, int count, unsigned address, bool transpose, bool store) {
    MovedRows mine{registers, count, address, transpose, store};
    together(line, move_rows, &mine);
}
