fedring_library(update
  SOURCES codec.cpp codecs/int4.cpp codecs/rounding.cpp codecs/selection.cpp codecs/topk.cpp error_feedback.cpp
          fragment.cpp model.cpp norm.cpp sharding.cpp slices.cpp stage.cpp store.cpp streaming.cpp
  PUBLIC fedring_job fedring_table fedring_tensor
  PRIVATE hwy::hwy)
# The loops over bf16 choose between two results, and are vectorised only if neither may trap.
set_source_files_properties(codec.cpp codecs/int4.cpp codecs/rounding.cpp codecs/selection.cpp codecs/topk.cpp norm.cpp
  PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
