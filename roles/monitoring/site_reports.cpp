#include "roles/monitoring/site_reports.hpp"

#include <utility>

namespace fedring::roles {
namespace {

template <class Value>
std::map<std::string, Value> only(const std::string& site, const std::map<std::string, Value>& by_realm) {
  const auto [first, last] = by_realm.equal_range(site);
  return {first, last};
}

template <class Item, class Predicate>
std::vector<Item> only_if(const std::vector<Item>& items, Predicate is_own) {
  std::vector<Item> own;
  std::ranges::copy_if(items, std::back_inserter(own), is_own);
  return own;
}

/// Puts a site's own figures into an event, and says whether the event is for that site.
using Restrict = std::function<bool(const std::string& site)>;

// A middle aggregator's commit may be that of several sites.
Restrict take_figures_from(events::RoundEnd& end) {
  return
      [&end, commits = std::exchange(end.commits, {}), fragments = end.fragments](const std::string& site) {
        const auto is_own = [&site](const TrainerId& id) { return id.realm == site; };
        end.commits = only_if(commits, [&](const events::CountedCommit& commit) {
          return std::ranges::all_of(commit.trainers, is_own);
        });
        for (std::size_t index = 0; fragments && index < fragments->size(); ++index) {
          end.fragments.value()[index].shares =
              only_if((*fragments)[index].shares, [&](const Share& share) { return is_own(share.trainer); });
        }
        return true;
      };
}

void drop_lists_of_realms(events::Eval& eval) {
  if (!eval.coverage) return;
  for (auto& [name, coverage] : *eval.coverage) coverage.realms.reset();
}

Restrict take_figures_from(events::Eval& eval) {
  drop_lists_of_realms(eval);
  return [&eval, realms = std::exchange(eval.realms, {})](const std::string& site) {
    eval.realms = only(site, realms);
    return true;
  };
}

Restrict take_figures_from(events::Done& done) {
  return [&done, rounds = std::exchange(done.participation, {})](const std::string& site) {
    if (rounds) done.participation = only(site, *rounds);
    return true;
  };
}

template <class Event>
Restrict take_figures_from(Event& event) {
  if constexpr (requires { event.realm; }) {
    return [&event](const std::string& site) { return event.realm == site; };
  } else {
    return [](const std::string&) { return true; };
  }
}

bool is_for(const std::string& site, const History::Incident& incident) {
  if (incident.event == "view") return incident.who == site;
  const std::optional<TrainerId> trainer = TrainerId::parse(incident.who);
  return !trainer || trainer->realm == site;
}

}  // namespace

void report_to_sites(events::Event event, std::span<const std::string> sites,
                     const PublishToSite<events::Event>& publish) {
  const Restrict restrict_to = std::visit([](auto& each) { return take_figures_from(each); }, event);
  for (const std::string& site : sites) {
    if (restrict_to(site)) publish(site, event);
  }
}

void report_to_sites(Dashboard dashboard, std::span<const std::string> sites,
                     const PublishToSite<Dashboard>& publish) {
  const auto realms = std::exchange(dashboard.realms, {});
  const auto warnings = std::exchange(dashboard.warnings, {});
  if (dashboard.eval) drop_lists_of_realms(*dashboard.eval);
  const std::optional<events::Eval> eval = dashboard.eval;
  for (const std::string& site : sites) {
    dashboard.realms = only(site, realms);
    dashboard.warnings = only_if(
        warnings, [&](const Dashboard::Warning& each) { return each.realm.empty() || each.realm == site; });
    if (eval) dashboard.eval.value().realms = only(site, eval->realms);
    publish(site, dashboard);
  }
}

// A history has only a few realms, so each site gets a copy.
void report_to_sites(History history, std::span<const std::string> sites,
                     const PublishToSite<History>& publish) {
  history.rejected.clear();
  for (const std::string& site : sites) {
    History own = history;
    const bool is_merged = history.merged.contains(site);
    for (auto& [name, metric] : own.training) metric.realms = only(is_merged ? "" : site, metric.realms);
    for (auto& [name, metric] : own.evaluation) metric.realms = only(site, metric.realms);
    for (History::TimedRound& timed : own.timeline) {
      timed.realms = only(site, timed.realms);
      std::erase_if(timed.absent, [&](const std::string& realm) { return realm != site; });
    }
    if (own.phase_totals) own.phase_totals = only(site, *own.phase_totals);
    std::erase_if(own.incidents, [&](const History::Incident& each) { return !is_for(site, each); });
    publish(site, own);
  }
}

}  // namespace fedring::roles
