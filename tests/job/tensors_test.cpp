#include "job/tensors.hpp"

#include "tests/support/catch.hpp"

namespace fedring::job {

TEST_CASE("a job whose names have a wrapper's prefix takes bare ones only if they keep their order") {
  const auto named = [](const char* first, const char* second) {
    return Tensors{{.name = first, .shape = {2}}, {.name = second, .shape = {2}}};
  };
  CHECK_FALSE(difference_from_job(named("b", "a"), named("_orig_mod.module.a", "_orig_mod.module.b")));
  CHECK_FALSE(difference_from_job(named("a.w", "b"), named("a._module.w", "b")));
  CHECK(difference_from_job(named("a", "b"), named("module.a", "b")) == R"(tensor "module.a" is missing)");
  CHECK(difference_from_job(named("a", "b"), named("my_module.a", "my_module.b")));
}

TEST_CASE("a tensor is stored as another type only if its own type and shape fit that") {
  CHECK_FALSE(fault_in({{.name = "w", .shape = {3, 2}, .stored_as = "C64"}}));
  CHECK(fault_in({{.name = "w", .stored_as = "C64"}}));
  CHECK(fault_in({{.name = "w", .shape = {3}, .stored_as = "F8_E4M3"}}));
  CHECK(fault_in({{.name = "w", .dtype = "U8", .shape = {3}, .stored_as = "F8_other"}}));
}

}  // namespace fedring::job
