// Cards and their contexts. By default there is one RTX 3090.
#include <cstdio>
#include <vector>

#include "driver.h"

std::recursive_mutex driver_lock;
Result sticky_error = SUCCESS;

static bool initialized = false;
// A context is its card's index plus one.
static thread_local intptr_t current = 0;
static thread_local std::vector<intptr_t> pushed;

static int card_count() { return std::stoi(setting("CARD_COUNT", "1")); }
static Version capability() { return version_setting("CARD_CAPABILITY", "8.6"); }

static Result code_of(const char* kind) { return Result(atoi(failure(kind).c_str())); }

static Result card_state(int card) {
    return !initialized ? NOT_INITIALIZED : card < 0 || card >= card_count() ? INVALID_DEVICE : SUCCESS;
}

Result context_state() { return !initialized ? NOT_INITIALIZED : !current ? INVALID_CONTEXT : sticky_error; }

int shared_memory_limit() {
    auto [major, minor] = capability();
    return 1024 * (major == 9 || major == 10 ? 227 : major == 8 && minor == 0 ? 163 : 99);
}

API cuInit(unsigned) {
    if (Result code = code_of("init")) return code;
    initialized = card_count() > 0;
    return initialized ? SUCCESS : NO_DEVICE;
}

API cuDriverGetVersion(int* version) {
    auto [major, minor] = version_setting("CARD_DRIVER", "12.8");
    *version = major * 1000 + minor * 10;
    return SUCCESS;
}

// NVRTC 13 asks for the driver's private tables, and does without them.
API cuGetExportTable(const void**, const void*) { return NOT_FOUND; }

API cuGetErrorString(Result code, const char** text) {
    *text = code == OUT_OF_MEMORY ? "out of memory" : "an error of the emulated card";
    return SUCCESS;
}

API cuDeviceGetCount(int* count) {
    *count = card_count();
    return initialized ? SUCCESS : NOT_INITIALIZED;
}

API cuDeviceGet(int* card, int index) {
    *card = index;
    return card_state(index);
}

API cuDeviceGetName(char* name, int size, int card) {
    snprintf(name, size, "Emulated card %d", card);
    return card_state(card);
}

API cuDeviceGetPCIBusId(char* id, int size, int card) {
    snprintf(id, size, "0000:%02x:00.0", card + 1);
    return card_state(card);
}

API cuDeviceGetAttribute(int* value, int attribute, int card) {
    switch (attribute) {
    case 1: case 2: case 3: *value = 1024; break;  // threads in a block, and along its x and y
    case 4: *value = 64; break;                    // along its z
    case 5: *value = INT32_MAX; break;             // blocks along a grid's x
    case 6: case 7: *value = 65535; break;         // along its y and z
    case 10: *value = 32; break;                   // lanes in a warp
    case 16: *value = capability().major == 9 ? 132 : 82; break;  // multiprocessors
    case 75: *value = capability().major; break;
    case 76: *value = capability().minor; break;
    case 97: *value = shared_memory_limit(); break;
    default: fault("no emulation of device attribute " + std::to_string(attribute));
    }
    return card_state(card);
}

API cuDevicePrimaryCtxRetain(intptr_t* context, int card) {
    if (Result code = code_of("context")) return code;
    *context = card + 1;
    return card_state(card);
}

API cuDevicePrimaryCtxRelease_v2(int card) { return card_state(card); }

API cuCtxSetCurrent(intptr_t context) {
    current = context;
    return initialized ? SUCCESS : NOT_INITIALIZED;
}

API cuCtxGetCurrent(intptr_t* context) {
    *context = current;
    return initialized ? SUCCESS : NOT_INITIALIZED;
}
