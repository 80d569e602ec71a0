// OpenBLAS picks its kernels by the processor's model, and takes slow ones for a model that is newer than
// itself.
#pragma once

namespace fedring::builtin {

/// If that has happened, this starts the program afresh with the kernels that the processor's features allow,
/// since OpenBLAS reads its setting only as it loads. Call it first in `main`.
void choose_fast_blas_kernels(char** argv);

}  // namespace fedring::builtin
