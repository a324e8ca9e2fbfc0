// A stand-in for libcublasLt, which cuBLAS finds by name and cannot work without.
#include <cstddef>

extern "C" size_t cublasLtGetVersion() { return 120800; }
