// Device memory, copies, and the windows through which kernels see their buffers.
//
// CubeCL hands out slices of large allocations, so an overrun would land in a neighbour, unseen. Device
// memory is therefore a file in memory, and each launch maps just the bytes of each buffer again, far from
// anything else, and poisons the rest of the first and last page.
#include <sys/mman.h>

#include <cstdio>
#include <map>
#include <vector>

#include "driver.h"

constexpr size_t PAGE = 4096, ARENA = 1ul << 41, WINDOW = 1ul << 36;
constexpr int MAX_WINDOWS = 128;
// No host address is this high, so the host cannot use a device pointer by mistake.
constexpr DevicePointer FIRST_ADDRESS = 1ul << 60;
constexpr size_t CONTEXT_BYTES = 256 << 20;

struct Allocation {
    size_t size;
    // How much has been filled with NaN. It is done on first use, since most of a pool's pages see none.
    size_t spoiled = 0;
};

struct Window {
    char* start;
    size_t size;
};

static std::map<DevicePointer, Allocation> allocations;
static std::map<const char*, size_t> pinned;
static std::vector<Window> windows;
static size_t allocated = 0;
bool memory_is_taken = false;

static size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }
static size_t total_memory() { return std::stoull(setting("CARD_MEMORY", "25769803776")); }
static size_t free_memory() {
    return memory_is_taken ? 0 : total_memory() - std::min(total_memory(), CONTEXT_BYTES + allocated);
}

static char* map(void* at, size_t size, int protection, int flags, int file = -1, size_t offset = 0) {
    void* start = mmap(at, size, protection, flags | MAP_NORESERVE, file, offset);
    if (start == MAP_FAILED) fault(std::string("the emulator cannot map memory: ") + strerror(errno));
    return static_cast<char*>(start);
}

static int arena_file() {
    static int file = [] {
        int file = memfd_create("card", MFD_CLOEXEC);
        return ftruncate(file, ARENA) ? -1 : file;
    }();
    return file;
}

static auto allocation_of(DevicePointer pointer) {
    auto after = allocations.upper_bound(pointer);
    return after == allocations.begin() ? allocations.end() : std::prev(after);
}

size_t bytes_until_end(DevicePointer pointer) {
    auto found = allocation_of(pointer);
    if (found == allocations.end()) return 0;
    return std::max(found->first + found->second.size, pointer) - pointer;
}

char* device_bytes(DevicePointer pointer, size_t size) {
    static char* arena = map(nullptr, ARENA, PROT_READ | PROT_WRITE, MAP_SHARED, arena_file());
    if (bytes_until_end(pointer) < std::max(size, 1ul)) return nullptr;
    auto& [start, allocation] = *allocation_of(pointer);
    if (size_t end = pointer + size - start; end > allocation.spoiled && !idle()) {
        memset(arena + (start - FIRST_ADDRESS) + allocation.spoiled, 0xff, end - allocation.spoiled);
        allocation.spoiled = end;
    }
    return arena + (pointer - FIRST_ADDRESS);
}

// Calls `visit` on the rest of the window's first page, and of its last.
static void margins(Window window, void (*visit)(const void*, size_t)) {
    size_t start = size_t(window.start), end = start + window.size;
    visit(window.start - start % PAGE, start % PAGE);
    visit(window.start + window.size, round_up(end, PAGE) - end);
}

char* open_window(int index, DevicePointer pointer, size_t size) {
    static char* space = map(nullptr, (MAX_WINDOWS + 1) * WINDOW, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS);
    if (index >= MAX_WINDOWS) fault("the emulator has too few windows for this kernel's buffers");
    char* page = space + index * WINDOW + WINDOW / 2;
    if (size == 0) return page;
    if (!device_bytes(pointer, size)) fault("buffer " + std::to_string(index) + " is not allocated");
    size_t skipped = pointer % PAGE;
    int flags = MAP_SHARED | MAP_FIXED | (size < 4 << 20 ? MAP_POPULATE : 0);
    map(page, skipped + size, PROT_READ | PROT_WRITE, flags, arena_file(), pointer - skipped - FIRST_ADDRESS);
    windows.push_back({page + skipped, size});
    margins(windows.back(), __asan_poison_memory_region);
    return page + skipped;
}

void close_windows() {
    for (Window window : windows) {
        size_t skipped = size_t(window.start) % PAGE;
        margins(window, __asan_unpoison_memory_region);
        map(window.start - skipped, skipped + window.size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED);
    }
    windows.clear();
}

void describe_windows() {
    for (auto [start, size] : windows) fprintf(stderr, "  buffer of %zu bytes at %p\n", size, start);
}

// For the idle card, which runs without the sanitizer. Where that is loaded, its own functions come first.
void __asan_poison_memory_region(const void*, size_t) {}
void __asan_unpoison_memory_region(const void*, size_t) {}
void* __asan_region_is_poisoned(const void*, size_t) { return nullptr; }
void __sanitizer_set_death_callback(void (*)()) {}

API cuDeviceTotalMem_v2(size_t* total, int) {
    *total = total_memory();
    return SUCCESS;
}

API cuMemGetInfo_v2(size_t* free, size_t* total) {
    IN_CONTEXT;
    *free = free_memory();
    *total = total_memory();
    return SUCCESS;
}

API cuMemAlloc_v2(DevicePointer* pointer, size_t size) {
    IN_CONTEXT;
    // Addresses are never used twice, so a stale one is always found out.
    static DevicePointer next = FIRST_ADDRESS;
    if (size == 0) return INVALID_VALUE;
    if (size > free_memory()) return OUT_OF_MEMORY;
    allocations[*pointer = next] = {size};
    next += round_up(size, PAGE) + PAGE;
    allocated += size;
    record("allocated " + std::to_string(allocated));
    return SUCCESS;
}

API cuMemFree_v2(DevicePointer pointer) {
    IN_CONTEXT;
    if (!allocations.contains(pointer)) return INVALID_VALUE;
    synchronize_all();
    size_t size = allocations.extract(pointer).mapped().size;
    fallocate(arena_file(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, pointer - FIRST_ADDRESS, size);
    allocated -= size;
    return sticky_error;
}

API cuMemAllocHost_v2(char** start, size_t size) {
    IN_CONTEXT;
    if (size == 0) return INVALID_VALUE;
    pinned[*start = static_cast<char*>(aligned_alloc(PAGE, round_up(size, PAGE)))] = size;
    return SUCCESS;
}

API cuMemFreeHost(char* start) {
    IN_CONTEXT;
    if (!pinned.contains(start)) return INVALID_VALUE;
    synchronize_all();
    pinned.erase(start);
    free(start);
    return sticky_error;
}

static bool is_pinned(const char* start) {
    auto after = pinned.upper_bound(start);
    return after != pinned.begin() && start < std::prev(after)->first + std::prev(after)->second;
}

// One side of a copy.
struct Rows {
    enum : int { HOST = 1, DEVICE = 2 };
    size_t x, y;
    int kind;
    char* host;
    DevicePointer device;
    void* array;
    size_t pitch;
};

// CUDA_MEMCPY2D.
struct Copy {
    Rows from, to;
    size_t width, height;

    size_t extent(const Rows& rows) const { return rows.pitch * (height - 1) + width; }

    char* start(const Rows& rows) const {
        size_t offset = rows.y * rows.pitch + rows.x;
        return rows.kind == Rows::HOST ? rows.host + offset : device_bytes(rows.device + offset, extent(rows));
    }

    void run(const char* source) const {
        char* target = start(to);
        for (size_t row = 0; row < height; row++) memmove(target + row * to.pitch, source + row * from.pitch, width);
    }
};

// As on a card, only pinned host memory is read or written after the call has returned.
API cuMemcpy2DAsync_v2(const Copy* described, Stream* stream) {
    IN_CONTEXT;
    Copy copy = *described;
    if (!stream_exists(stream)) return INVALID_HANDLE;
    if (copy.width == 0 || copy.height == 0) return SUCCESS;
    if (skips(copy.width * copy.height)) return SUCCESS;
    char *source = copy.start(copy.from), *target = copy.start(copy.to);
    if (!source || !target || copy.width > std::min(copy.from.pitch, copy.to.pitch)) return INVALID_VALUE;
    if (copy.from.kind == Rows::HOST && !is_pinned(source)) {
        enqueue(stream, [copy, staged = std::string(source, copy.extent(copy.from))] { copy.run(staged.data()); });
    } else {
        enqueue(stream, [copy, source] { copy.run(source); });
    }
    if (copy.to.kind != Rows::HOST) return SUCCESS;
    record("read " + std::to_string(copy.width * copy.height));
    return is_pinned(target) ? SUCCESS : synchronize(stream);
}

static Result copy_bytes(Rows to, Rows from, size_t size, Stream* stream) {
    to.pitch = from.pitch = size;
    Copy copy{from, to, size, 1};
    return cuMemcpy2DAsync_v2(&copy, stream);
}

static Rows on_host(char* start) { return {.kind = Rows::HOST, .host = start}; }
static Rows on_device(DevicePointer start) { return {.kind = Rows::DEVICE, .device = start}; }

API cuMemcpyHtoDAsync_v2(DevicePointer to, char* from, size_t size, Stream* stream) {
    return copy_bytes(on_device(to), on_host(from), size, stream);
}

API cuMemcpyDtoHAsync_v2(char* to, DevicePointer from, size_t size, Stream* stream) {
    return copy_bytes(on_host(to), on_device(from), size, stream);
}

API cuMemcpyDtoDAsync_v2(DevicePointer to, DevicePointer from, size_t size, Stream* stream) {
    return copy_bytes(on_device(to), on_device(from), size, stream);
}
