#include "trainer/embedding/row_traffic.hpp"

#include <cassert>
#include <utility>

#include "diagnostics/error.hpp"

namespace fedring::trainer {
namespace {

using channels::Outcome;
using table::Bundle;
using table::Content;
using tensor::Buffer;

Bundle weighted(const RowTraffic::Shared& gradient, double weight, const table::Schema& schema) {
  Bundle own = gradient && weight > 0 ? *gradient : schema.blank(Content::gradient);
  table::scale(own, weight);
  return own;
}

/// Several members' requests as one, with each key once. If one member wants a whole table, those that want
/// only some of its keys get no answer, and ask again.
class MergedRequest {
 public:
  explicit MergedRequest(const std::vector<Bundle>& requests) : request_(table::emptied(requests.front())) {
    for (std::size_t table = 0; table < request_.size(); ++table) {
      auto [keys, places] = table::unique(requests, table);
      request_[table].whole =
          std::ranges::any_of(requests, [&](const Bundle& each) { return each[table].whole; });
      if (!request_[table].whole) request_[table].keys = std::move(keys);
      places_.push_back(std::move(places));
    }
  }

  [[nodiscard]] const Bundle& request() const { return request_; }

  [[nodiscard]] std::vector<Bundle> share_out(const Bundle& values,
                                              const std::vector<Bundle>& requests) const {
    std::vector<Bundle> answers(requests.size());
    for (std::size_t table = 0; table < values.size(); ++table) {
      auto place = places_[table].begin();
      for (std::size_t member = 0; member < requests.size(); ++member) {
        const table::Rows& asked = requests[member][table];
        table::Rows& rows =
            answers[member].emplace_back(asked.whole ? values[table] : table::Rows{values[table].width});
        if (request_[table].whole) continue;
        for (const table::Key key : asked.keys) rows.add(key, values[table][*place++].data());
      }
    }
    return answers;
  }

 private:
  Bundle request_;
  std::vector<std::vector<std::uint32_t>> places_;
};

bool is_answered(const Bundle& request, const Bundle& answer) {
  return std::ranges::equal(request, answer, [](const table::Rows& asked, const table::Rows& given) {
    return asked.whole || asked.keys == given.keys;
  });
}

std::size_t work_for_all(const std::vector<Bundle>& requests) {
  std::size_t rows = 0;
  for (const Bundle& request : requests) rows += EmbeddingShard::work_for(request);
  return rows;
}

}  // namespace

RowTraffic::RowTraffic(channels::Loop& loop, EmbeddingShard& embedding_shard,
                       channels::Collective& collective, const roles::trainer::FormRing& form,
                       const channels::Continuations& continuations)
    : loop_(loop),
      embedding_shard_(embedding_shard),
      collective_(collective),
      rank_(form.rank.value),
      size_(form.view.members.size()),
      committer_(form.view.committer.value),
      continuations_(continuations) {}

// A member's bundle for itself is neither encoded nor copied.
void RowTraffic::all_to_all(AllToAll operation, const channels::Callback& done) {
  const auto bundles = std::make_shared<Bundles>();
  const auto buffers = std::make_shared<std::vector<Buffer>>(size_);
  const auto pack = [make = std::exchange(operation.make, nullptr), bundles, buffers, own = rank_] {
    *bundles = make();
    assert(bundles->size() == buffers->size());
    for (std::size_t rank = 0; rank < buffers->size(); ++rank) {
      if (rank != own) (*buffers)[rank] = table::encode(std::exchange((*bundles)[rank], {}));
    }
  };
  embedding_shard_.run(operation.rows, pack, alive_.wrap([this, operation, bundles, buffers, done] {
    if (size_ == 1)
      return loop_.post(alive_.wrap([=, this] { receive(operation, *buffers, bundles, done); }));
    continuations_.after(collective_.exchange(channels::Shuffle::size_list(*buffers)),
                         [=, this](const Outcome& size_lists) {
                           const channels::Shuffle shuffle(rank_, std::move(*buffers), size_lists.records);
                           continuations_.after(collective_.all_to_all(shuffle),
                                                [=, this, incoming = shuffle.incoming()](const Outcome&) {
                                                  receive(operation, incoming, bundles, done);
                                                });
                         });
  }));
}

void RowTraffic::receive(AllToAll operation, std::vector<Buffer> buffers, const std::shared_ptr<Bundles>& own,
                         const channels::Callback& done) {
  const Bundle blank = schema_.blank(operation.content);
  const std::size_t narrowest = std::ranges::min(blank, {}, &table::Rows::width).width;
  for (const Buffer& buffer : buffers)
    operation.rows += buffer.size() / (sizeof(table::Key) + narrowest * sizeof(float));
  const auto fault = std::make_shared<std::optional<Outcome::Failure>>();
  const auto unpack = [take = std::move(operation.take), buffers = std::move(buffers), own, blank, fault,
                       self = rank_] {
    try {
      for (std::size_t rank = 0; rank < buffers.size(); ++rank) {
        if (rank != self) (*own)[rank] = table::decode({&buffers[rank], 1}, blank);
      }
      take(std::move(*own));
    } catch (const ProtocolError& error) {
      *fault = {self, error.what()};
    }
  };
  embedding_shard_.run(operation.rows, unpack,
                       alive_.wrap([this, fault, done] { *fault ? continuations_.fail(**fault) : done(); }));
}

void RowTraffic::look_up(const Shared& request, const roles::BaseVersion& base_version, const Done& done) {
  const Shared own = request ? request : std::make_shared<Bundle>(schema_.blank(Content::keys));
  const auto owners = schema_.on_ring() ? embedding_shard_.owners()
                                        : std::make_shared<table::Owners>(job::partition_count, committer_);
  const auto requests = std::make_shared<Bundles>();
  const auto values = std::make_shared<Shared>();
  const auto collate = [own, owners, values, on_ring = schema_.on_ring(),
                        committer = committer_](Bundles answers) {
    if (on_ring) {
      *values = std::make_shared<Bundle>(table::collate(*own, std::move(answers), *owners));
    } else if (is_answered(*own, answers[committer])) {
      *values = std::make_shared<Bundle>(std::move(answers[committer]));
    }
  };
  const auto send_back = [=, this](const std::function<Bundles()>& answer) {
    if (!answer) return done(nullptr);
    all_to_all(
        {Content::values, std::max(work_for_all(*requests), EmbeddingShard::work_for(*own)), answer, collate},
        [request, values, done] { done(request ? *values : nullptr); });
  };
  const auto answer = [requests, &embedding_shard = embedding_shard_] {
    for (Bundle& each : *requests) each = embedding_shard.look_up(each);
    return std::move(*requests);
  };
  all_to_all({Content::keys, count_rows(*own),
              [own, owners, size = size_] { return table::split_by_owner(*own, *owners, size); },
              [requests](Bundles all) { *requests = std::move(all); }},
             [=, this] {
               schema_.on_ring() ? send_back(answer)
                                 : answer_from_the_aggregator(requests, base_version, send_back);
             });
}

// `next` gets a function that makes the answers, or an empty function if the aggregator has not answered.
void RowTraffic::answer_from_the_aggregator(
    const std::shared_ptr<Bundles>& requests, const roles::BaseVersion& base_version,
    const std::function<void(const std::function<Bundles()>&)>& next) {
  const auto agree = [this, next](const std::function<Bundles()>& answer) {
    continuations_.after(collective_.exchange(answer ? "answered" : ""),
                         [this, next, answer](const Outcome& outcome) {
                           next(outcome.records[committer_].empty() ? nullptr : answer);
                         });
  };
  if (rank_ != committer_)
    return agree([none = Bundles(size_, schema_.blank(Content::values))] { return none; });
  const auto merged = std::make_shared<std::optional<MergedRequest>>();
  embedding_shard_.run(
      work_for_all(*requests), [merged, requests] { merged->emplace(*requests); }, alive_.wrap([=, this] {
        embedding_shard_.ask(merged->value().request(), base_version,
                             alive_.wrap([=](const std::shared_ptr<Bundle>& values) {
                               if (!values) return agree(nullptr);
                               agree([=] { return merged->value().share_out(*values, *requests); });
                             }));
      }));
}

void RowTraffic::send_gradient(const Shared& gradient, double weight, const channels::Callback& done) {
  if (size_ == 1 && weight == 1)  // Saves a copy.
    return embedding_shard_.run(
        0, [&embedding_shard = embedding_shard_, gradient] { embedding_shard.keep_gradient(gradient); },
        alive_.wrap(done));
  const auto split_by_owner = [=, &schema = schema_, owners = embedding_shard_.owners(), size = size_] {
    return table::split_by_owner(weighted(gradient, weight, schema), *owners, size);
  };
  const auto keep_gradient = [&embedding_shard = embedding_shard_](Bundles terms) {
    embedding_shard.keep_gradient(std::make_shared<Bundle>(table::sum(std::move(terms))));
  };
  all_to_all({Content::gradient, gradient ? count_rows(*gradient) : 0, split_by_owner, keep_gradient}, done);
}

void RowTraffic::sum_gradient(const Shared& gradient, double weight, const Done& done) {
  const auto total = std::make_shared<Bundle>();
  all_to_all(
      {Content::gradient, gradient ? size_ * count_rows(*gradient) : 0,
       [=, &schema = schema_, size = size_] { return Bundles(size, weighted(gradient, weight, schema)); },
       [total](Bundles terms) { *total = table::sum(std::move(terms)); }},
      [total, done] { done(total); });
}

void RowTraffic::share(const roles::trainer::ShareRows& share, const channels::Callback& done) {
  const auto split_by_owner = [rows = share.rows, &schema = schema_, owners = embedding_shard_.owners(),
                               size = size_] {
    if (!rows) return Bundles(size, schema.blank(Content::stored));
    return table::split_by_owner(std::move(*rows), *owners, size);
  };
  const auto store = [&embedding_shard = embedding_shard_, partitions = share.partitions,
                      source = committer_](const Bundles& all) {
    embedding_shard.store(all[source], partitions);
  };
  all_to_all({Content::stored, EmbeddingShard::many_rows, split_by_owner, store}, done);
}

void RowTraffic::gather(const roles::trainer::GatherRows& gather, const Done& done) {
  const auto send = [&embedding_shard = embedding_shard_, size = size_, committer = committer_] {
    Bundles bundles(size, embedding_shard.schema().blank(Content::stored));
    bundles[committer] = embedding_shard.changed_rows();
    return bundles;
  };
  const bool commits = rank_ == committer_;
  const auto rows = std::make_shared<Bundle>();
  const auto save = [&embedding_shard = embedding_shard_, gather, rows, commits](Bundles all) {
    *rows = table::concatenate(std::move(all));
    if (commits) embedding_shard.save_local(gather, *rows);
  };
  all_to_all({Content::stored, EmbeddingShard::many_rows, send, save},
             [this, rows, commits, saved = gather.saved, done] {
               if (commits) embedding_shard_.compact_local(saved);
               done(rows);
             });
}

}  // namespace fedring::trainer
