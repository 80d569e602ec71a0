// The handles by which machines carry tensors. Each kind of tensors has its own type, which is only declared
// here, so a machine can pass a handle on and cannot look into it. update/ has the definitions.
//
// Tensors live for as long as a handle on them does. So a machine decides how many copies of the model its
// process holds, by when it drops its handles. A null handle stands for no tensors.
#pragma once

#include <memory>
#include <vector>

namespace fedring::update {
struct Model;
struct Update;
struct Gradient;
struct Residual;
struct StateParts;
}  // namespace fedring::update

namespace fedring::table {
struct Rows;
}  // namespace fedring::table

namespace fedring::roles {

using ModelId = std::shared_ptr<const update::Model>;
using UpdateId = std::shared_ptr<const update::Update>;
using GradientId = std::shared_ptr<const update::Gradient>;
using ResidualId = std::shared_ptr<const update::Residual>;
using StateId = std::shared_ptr<const update::StateParts>;
/// The keys of a lookup, or their rows.
using RowsId = std::shared_ptr<const std::vector<table::Rows>>;
/// Rows that a committer has fetched. Whoever is given the handle may move the rows out.
using FetchedRowsId = std::shared_ptr<std::vector<table::Rows>>;

}  // namespace fedring::roles
