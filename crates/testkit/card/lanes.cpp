// Runs a block's lanes as fibers on one thread.
//
// A lane runs alone up to its next warp-wide instruction, and a warp up to its next barrier. Their order is
// reversed from one block to the next, so a missing barrier gives wrong values whichever side it guards.
#include "lanes.h"

#include <sys/mman.h>

#include <climits>
#include <cstdio>

uint3 threadIdx, blockIdx, blockDim, gridDim;
char* card_shared;

constexpr int MAX_LANES = 1024;
constexpr size_t STACK = 16 << 20, SHARED_SPACE = 1ul << 33, PAGE = 4096;

struct Lane {
    enum { NEW, READY, IN_WARP, AT_BARRIER, DONE } state;
    uint3 index;
    void* stack_pointer;
    char* stack;
    int line;
    Collective collective;
    void* arguments;
};

static Lane lanes[MAX_LANES], *running;
static void* scheduler;
static const card::Signature* kernel;
static void** kernel_arguments;
static int collective_line;

// Saves the registers that a callee must keep, and goes on where `to` was saved.
extern "C" __attribute__((visibility("hidden"))) void switch_fiber(void** from, void* to);
asm(R"(
    .text
switch_fiber:
    .irp register, rbp, rbx, r12, r13, r14, r15
    push %\register
    .endr
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    .irp register, r15, r14, r13, r12, rbx, rbp
    pop %\register
    .endr
    pop %rax
    jmp *%rax
)");

static char* reserve(size_t size, int protection) {
    return static_cast<char*>(mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
}

static char* const stacks = reserve(MAX_LANES * STACK, PROT_READ | PROT_WRITE);
// A lane that ends hands its stack to the next, so a kernel without barriers stays in the cache.
static char* spare_stacks[MAX_LANES];
static int spare_count = 0, stacks_made = 0;

static char* take_stack() {
    if (spare_count) return spare_stacks[--spare_count];
    int index = stacks_made++;
    // Staggered, or all of them would compete for the same lines of the cache.
    return stacks + (index + 1) * STACK - index * 4416;
}

static void describe_place() {
    if (!kernel) return;
    auto [x, y, z] = blockIdx;
    fprintf(stderr, "emulated card: in %s, block (%u, %u, %u), ", kernel->name, x, y, z);
    if (running) fprintf(stderr, "thread %d\n", int(running - lanes));
    else fprintf(stderr, "at line %d of its source\n", collective_line);
    fprintf(stderr, "  shared memory at %p\n", card_shared);
    describe_windows();
}

void fault(const std::string& what) {
    fprintf(stderr, "emulated card: %s\n", what.c_str());
    describe_place();
    _exit(1);
}

void check_access(const void* start, size_t size) {
    if (__asan_region_is_poisoned(start, size)) fault("a warp-wide access is out of bounds");
}

// A card faults on a vector that is not aligned to its size. Local ones are registers there.
extern "C" void __ubsan_handle_type_mismatch_v1(const std::pair<const char*, unsigned>* place, char* pointer) {
    if (pointer >= stacks && pointer < stacks + MAX_LANES * STACK) return;
    fault(std::string("misaligned address at ") + place->first + ":" + std::to_string(place->second));
}

static void pause_lane(decltype(Lane::state) state) {
    running->state = state;
    switch_fiber(&running->stack_pointer, scheduler);
}

static void lane_main() {
    kernel->entry(kernel_arguments);
    pause_lane(Lane::DONE);
}

void together(int line, Collective collective, void* arguments) {
    running->line = line;
    running->collective = collective;
    running->arguments = arguments;
    pause_lane(Lane::IN_WARP);
}

void card_sync_block(int line) {
    running->line = line;
    pause_lane(Lane::AT_BARRIER);
}

static void resume(Lane& lane) {
    if (lane.state == Lane::NEW) {
        // Six registers, where to go on, and a return address that ends a backtrace.
        void** frame = reinterpret_cast<void**>(lane.stack = take_stack()) - 8;
        frame[6] = reinterpret_cast<void*>(lane_main);
        frame[7] = nullptr;
        lane.stack_pointer = frame;
    }
    running = &lane;
    threadIdx = lane.index;
    switch_fiber(&scheduler, lane.stack_pointer);
    running = nullptr;
    if (lane.state == Lane::DONE) spare_stacks[spare_count++] = lane.stack;
}

static void run_warp(Lane* warp, int count, bool reversed) {
    for (;;) {
        // Where lanes have diverged, those at the earliest line go first, and so catch up with the others.
        Lane* earliest = nullptr;
        for (int turn = 0; turn < count; turn++) {
            Lane& lane = warp[reversed ? count - 1 - turn : turn];
            if (lane.state <= Lane::READY) resume(lane);
            if (lane.state == Lane::IN_WARP && (!earliest || lane.line < earliest->line)) earliest = &lane;
        }
        if (!earliest) return;
        void* arguments[WARP] = {};
        for (int index = 0; index < count; index++) {
            Lane& lane = warp[index];
            if (lane.state != Lane::IN_WARP || lane.line != earliest->line) continue;
            arguments[index] = lane.arguments;
            lane.state = Lane::READY;
        }
        collective_line = earliest->line;
        earliest->collective(arguments);
    }
}

static void run_block(int count, bool reversed) {
    for (int index = 0; index < count; index++) lanes[index].state = Lane::NEW;
    int warps = (count + WARP - 1) / WARP;
    for (int waiting = 1; waiting;) {
        for (int turn = 0; turn < warps; turn++) {
            int first = WARP * (reversed ? warps - 1 - turn : turn);
            run_warp(lanes + first, std::min(WARP, count - first), reversed);
        }
        waiting = 0;
        for (Lane* lane = lanes; lane < lanes + count; lane++) {
            if (lane->state != Lane::AT_BARRIER) continue;
            if (waiting++ && lane->line != collective_line) fault("a block's threads wait at different barriers");
            collective_line = lane->line;
            lane->state = Lane::READY;
        }
    }
}

static void size_shared_memory(size_t bytes) {
    static char* space = reserve(SHARED_SPACE, PROT_NONE);
    static size_t mapped = 0;
    card_shared = space + SHARED_SPACE / 2;
    mprotect(card_shared, mapped, PROT_NONE);
    __asan_unpoison_memory_region(card_shared, mapped);
    mapped = (bytes + PAGE - 1) / PAGE * PAGE;
    mprotect(card_shared, mapped, PROT_READ | PROT_WRITE);
    __asan_poison_memory_region(card_shared + bytes, mapped - bytes);
}

void run_grid(const card::Signature& signature, void** arguments, uint3 grid, uint3 block, size_t shared_bytes) {
    static unsigned launches = 0;
    __sanitizer_set_death_callback(describe_place);
    kernel = &signature;
    kernel_arguments = arguments;
    gridDim = grid;
    blockDim = block;
    size_shared_memory(shared_bytes);
    unsigned count = block.x * block.y * block.z;
    for (unsigned index = 0; index < count; index++) {
        lanes[index].index = {index % block.x, index / block.x % block.y, index / block.x / block.y};
    }
    size_t blocks = size_t(grid.x) * grid.y * grid.z;
    bool reversed = launches++ % 2;
    for (size_t turn = 0; turn < blocks; turn++) {
        size_t index = reversed ? blocks - 1 - turn : turn;
        blockIdx = {unsigned(index % grid.x), unsigned(index / grid.x % grid.y), unsigned(index / grid.x / grid.y)};
        // All ones is NaN in every float type.
        memset(card_shared, 0xff, shared_bytes);
        run_block(count, reversed != turn % 2);
    }
    kernel = nullptr;
}
