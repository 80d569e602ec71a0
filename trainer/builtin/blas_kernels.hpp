// OpenBLAS picks its kernels by the processor's model, and falls back to slow kernels for a model that it
// does not know.
#pragma once

namespace fedring::builtin {

/// If OpenBLAS has picked slow kernels, this restarts the program with those that the processor's features
/// allow. OpenBLAS reads its setting only as it loads. Call this first in `main`.
void choose_fast_blas_kernels(char** argv);

}  // namespace fedring::builtin
