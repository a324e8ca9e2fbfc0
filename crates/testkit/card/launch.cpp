// Modules and launches. A module is a shared library that the stand-in NVRTC has compiled.
#include <dlfcn.h>

#include <vector>

#include "lanes.h"

using card::Parameter;

struct Function {
    const card::Signature* signature;
    std::string source;
    // Unless a kernel asks for more.
    unsigned shared_limit = 48 << 10;
};

// Nothing says how many shapes and strides a launch passes. This is more than any has.
constexpr size_t SHAPES_BYTES = 4096;

// The stand-in's PTX is the path of the files that it made, less their extension.
API cuModuleLoadData(Function** module, const char* image) {
    IN_CONTEXT;
    if (!std::string_view(image).starts_with("emulated:")) {
        if (strstr(image, ".entry")) record("real-ptx");
        return INVALID_PTX;
    }
    // Kernels are linked against nothing, which is quicker, and find the driver and the sanitizer this way.
    dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
    std::string stem = strchr(image, ':') + 1;
    void* library = dlopen((stem + ".so").c_str(), RTLD_NOW);
    if (!library) fault(dlerror());
    *module = new Function{static_cast<card::Signature*>(dlsym(library, "card_signature")), stem + ".cu"};
    return SUCCESS;
}

API cuModuleGetFunction(Function** function, Function* module, const char* name) {
    IN_CONTEXT;
    *function = module;
    return strcmp(name, module->signature->name) ? NOT_FOUND : SUCCESS;
}

API cuFuncSetAttribute(Function* function, int attribute, int value) {
    IN_CONTEXT;
    constexpr int MAX_DYNAMIC_SHARED_BYTES = 8;
    if (attribute != MAX_DYNAMIC_SHARED_BYTES || value < 0 || value > shared_memory_limit()) return INVALID_VALUE;
    function->shared_limit = value;
    return SUCCESS;
}

struct Launch {
    const card::Signature& kernel;
    uint3 grid, block;
    unsigned shared_bytes;
    bool corrupt;
    std::vector<DevicePointer> pointers;
    std::string info;

    size_t buffer_size(unsigned index) const {
        auto [kind, element_size] = kernel.parameters[index];
        if (kind == Parameter::SHAPES) return std::min(SHAPES_BYTES, bytes_until_end(pointers[index]));
        size_t length = 0;
        memcpy(&length, &info[kernel.lengths_offset + index * kernel.length_size], kernel.length_size);
        return length * element_size;
    }

    // Each buffer's bytes, and the scalars as 32-bit words.
    std::string describe() const {
        std::string text = "buffers=";
        for (unsigned index = 0; index < pointers.size(); index++) {
            text += (index ? "," : "") + std::to_string(buffer_size(index));
        }
        text += " scalars=";
        for (unsigned at = 0, word; at + sizeof word <= kernel.lengths_offset; at += sizeof word) {
            memcpy(&word, &info[at], sizeof word);
            text += (at ? "," : "") + std::to_string(word);
        }
        return text;
    }

    void operator()() {
        std::vector<void*> arguments;
        for (unsigned index = 0; index < pointers.size(); index++) {
            arguments.push_back(open_window(index, pointers[index], buffer_size(index)));
        }
        arguments.push_back(info.data());
        run_grid(kernel, arguments.data(), grid, block, shared_bytes);
        for (unsigned index = 0; corrupt && index < pointers.size(); index++) {
            if (kernel.parameters[index].kind != Parameter::OUTPUT) continue;
            // About 49 in bf16 and in f32.
            memset(arguments[index], 0x42, std::min(buffer_size(index), 4ul));
        }
        close_windows();
    }
};

API cuLaunchKernel(Function* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, Stream* stream, void** arguments,
                   void**) {
    IN_CONTEXT;
    static long launches = 0;
    const card::Signature& kernel = *function->signature;
    size_t threads = size_t(block_x) * block_y * block_z;
    bool grid_fits = grid_x - 1 < INT32_MAX && grid_y - 1 < 65535 && grid_z - 1 < 65535;
    bool block_fits = threads - 1 < std::min(1024u, kernel.max_threads) && block_z <= 64;
    if (!grid_fits || !block_fits || shared_bytes > function->shared_limit) return INVALID_VALUE;
    if (!stream_exists(stream)) return INVALID_HANDLE;
    launches++;
    Launch launch{kernel, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes,
                  fails("corrupt", kernel.name, launches)};
    for (unsigned index = 0; index < kernel.count; index++) {
        auto [kind, size] = kernel.parameters[index];
        if (kind == Parameter::INFO) launch.info.assign(static_cast<char*>(arguments[index]), size);
        else launch.pointers.push_back(*static_cast<DevicePointer*>(arguments[index]));
    }
    record(std::string("launch ") + kernel.name + " " + std::to_string(threads) + " " +
           std::to_string(shared_bytes) + " " + function->source + " " + launch.describe());
    if (fails("full", kernel.name, launches)) memory_is_taken = true;
    if (fails("refuse", kernel.name, launches)) return LAUNCH_OUT_OF_RESOURCES;
    if (fails("fault", kernel.name, launches)) {
        enqueue(stream, [] { sticky_error = ILLEGAL_ADDRESS; });
        return SUCCESS;
    }

    if (idle() && threads > 1) return SUCCESS;
    if (!kernel.entry) fault("this kernel was compiled under CARD_IDLE: take another cache folder");
    enqueue(stream, std::move(launch));
    return SUCCESS;
}
