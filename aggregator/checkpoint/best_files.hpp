// The files of a job's best model.
//
// A model's evaluation comes a round later, while its checkpoint is still there. A model that turns out to be
// the best then gets a second name, checkpoint/best-HASH.safetensors, which outlasts that checkpoint. The
// name stays for as long as a manifest refers to it, so a job that goes back gets that time's best model
// back.
//
// Calls block.
#pragma once

#include <filesystem>

#include "aggregator/checkpoint/manifest.hpp"
#include "aggregator/checkpoint/model_file.hpp"

namespace fedring::aggregator {

class BestFiles {
 public:
  /// `manifest` must outlive this object.
  BestFiles(const std::filesystem::path& out, const Manifest& manifest)
      : out_(out), best_(manifest.progress.best), file_(out, manifest.tensors, ModelFile::best) {}

  /// The manifest is about to count.
  void prepare() const;
  /// Makes best.safetensors that of the manifest, which counts. As `ModelFile::publish` does, it may leave
  /// the file for `complete`.
  void publish() const;
  void complete() const;

  /// Removes the second names that none of the folder's manifests refers to.
  static void prune(const std::filesystem::path& out);

 private:
  [[nodiscard]] ModelFiles kept() const;

  std::filesystem::path out_;
  const std::optional<roles::aggregator::BestModel>& best_;
  ModelFile file_;
};

}  // namespace fedring::aggregator
