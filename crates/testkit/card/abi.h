// Between a compiled kernel and the driver that runs it. It includes nothing, to keep kernels quick to compile.
#pragma once

struct uint3 {
    unsigned x, y, z;
};

namespace card {

struct Parameter {
    enum Kind { INPUT, OUTPUT, SHAPES, INFO } kind;
    // Of a buffer's element, or of the whole info.
    unsigned size;
};

struct Signature {
    const char* name;
    void (*entry)(void** arguments);
    unsigned max_threads;
    // Where the info lists each buffer's length, and the size of one such number.
    unsigned lengths_offset, length_size;
    unsigned count;
    Parameter parameters[128];
};

enum Exchange { INDEX, XOR, UP, DOWN, BALLOT, ALL };
enum Element { F32, TF32, BF16, F16 };

// One lane's part of a matrix that a warp holds.
struct Fragment {
    void* values;
    Element element;
    // The right-hand factor is held transposed.
    int rows, columns;
};

}  // namespace card

// `line` tells which lanes are at the same instruction.
extern "C" {
extern uint3 threadIdx, blockIdx, blockDim, gridDim;
extern char* card_shared;

void card_sync_block(int line);
unsigned long card_exchange(int line, card::Exchange kind, unsigned long value, unsigned operand);
void card_move_matrix(int line, card::Fragment, const void* memory, unsigned stride, bool by_rows, bool store);
void card_multiply(int line, card::Fragment d, card::Fragment a, card::Fragment b, card::Fragment c);
void card_move_rows(int line, unsigned* registers, int count, unsigned address, bool transpose, bool store);
float card_from_f16(unsigned short bits);
unsigned short card_to_f16(float value);
unsigned short card_to_bf16(float value);
}
