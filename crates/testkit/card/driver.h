// What the parts of the stand-in libcuda share, and what the stand-in libcublas takes from them.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>
#include <mutex>

#include "settings.h"

enum Result {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    INVALID_PTX = 218,
    INVALID_HANDLE = 400,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    LAUNCH_OUT_OF_RESOURCES = 701,
};

using DevicePointer = uint64_t;
struct Stream;

extern std::recursive_mutex driver_lock;
// After a kernel's fault, every call that needs the context gives that error.
extern Result sticky_error;
Result context_state();
// Once set, the card acts as if another program had taken all of its free memory.
extern bool memory_is_taken;

#define API extern "C" Result
#define IN_CONTEXT                    \
    std::lock_guard lock(driver_lock); \
    if (Result state = context_state()) return state

int shared_memory_limit();

// Where the host sees these bytes, or null unless they lie within one live allocation.
char* device_bytes(DevicePointer pointer, size_t size);
size_t bytes_until_end(DevicePointer pointer);

// Shows a kernel these bytes and nothing around them. A launch's Nth buffer gets the Nth window.
char* open_window(int index, DevicePointer pointer, size_t size);
void close_windows();
void describe_windows();

// Null is the default stream.
bool stream_exists(Stream* stream);
void enqueue(Stream* stream, std::function<void()> work);
Result synchronize(Stream* stream);
Result synchronize_all();

// Ends the process, as the sanitizer does, on what a card would punish or leave undefined.
[[noreturn]] void fault(const std::string& what);

extern "C" {
void __asan_poison_memory_region(const void* start, size_t size);
void __asan_unpoison_memory_region(const void* start, size_t size);
void* __asan_region_is_poisoned(const void* start, size_t size);
void __sanitizer_set_death_callback(void (*callback)());
}

inline float from_bf16(uint16_t bits) { return __builtin_bit_cast(float, uint32_t(bits) << 16); }
inline float from_f16(uint16_t bits) { return __builtin_bit_cast(_Float16, bits); }
inline uint16_t to_f16(float value) { return __builtin_bit_cast(uint16_t, _Float16(value)); }
inline uint16_t to_bf16(float value) {
    uint32_t bits = __builtin_bit_cast(uint32_t, value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
