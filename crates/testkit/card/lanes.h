// Running a grid, for the launch that starts it and the warp-wide instructions within it.
#pragma once

#include "abi.h"
#include "driver.h"

constexpr int WARP = 32;

void run_grid(const card::Signature& kernel, void** arguments, uint3 grid, uint3 block, size_t shared_bytes);

// Gets the arguments of each lane that takes part, and null for the others.
using Collective = void (*)(void* const (&arguments)[WARP]);

// Waits for the other lanes of the warp that reach this line, and for `collective` to run once for them all.
void together(int line, Collective collective, void* arguments);

// For memory that the driver touches on a kernel's behalf, where the sanitizer has put no checks.
void check_access(const void* start, size_t size);
