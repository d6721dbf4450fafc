#include "khop/pipeline/links.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "graph/check.h"
#include "khop/base/error.h"
#include "khop/base/memory.h"
#include "pipeline/negatives.h"

namespace khop {

struct LinkTask::State {
  Graph graph;
  std::vector<LinkTargets> inputs;
  LinkOptions options;
  std::vector<Array<Offset>> excluded;
  std::vector<NegativeSampler> samplers = {};
  std::vector<Offset> sizes = {};
};

namespace {

void sort_distinct(std::vector<Offset>& values) {
  std::sort(values.begin(), values.end());
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

Array<Offset> merged(const std::vector<Offset>& some, const Array<Offset>& others) {
  std::vector<Offset> all;
  std::set_union(some.begin(), some.end(), others.begin(), others.end(), std::back_inserter(all));
  return Array<Offset>(std::move(all));
}

// The ends of a batch's pairs, which become its seeds.
class Ends {
 public:
  explicit Ends(std::size_t types) : ids_(types), times_(types) {}

  // Returns the end's place among those of its type.
  Offset add(int type, Offset node, Time time) {
    ids_[type].push_back(node);
    times_[type].push_back(time);
    return std::ssize(ids_[type]) - 1;
  }

  void make_seeds(Seeds& seeds, bool disjoint, bool timed) const {
    std::vector<Time> times;
    for (std::size_t type = 0; type < ids_.size(); ++type) {
      std::vector<Offset> ids = ids_[type];
      if (!disjoint) sort_distinct(ids);
      seeds.ids.emplace_back(std::move(ids));
      if (timed) times.insert(times.end(), times_[type].begin(), times_[type].end());
    }
    seeds.times = Array<Time>(std::move(times));
  }

  // From places to rows among distinct seeds.
  void merge(const Seeds& seeds, int type, std::span<Offset> places) const {
    const Array<Offset>& ids = seeds.ids[type];
    for (Offset& place : places)
      place = std::lower_bound(ids.begin(), ids.end(), ids_[type][place]) - ids.begin();
  }

 private:
  std::vector<std::vector<Offset>> ids_;
  std::vector<std::vector<Time>> times_;
};

class LinkEpoch final : public Epoch {
 public:
  LinkEpoch(const Schedule& schedule, std::shared_ptr<const LinkTask::State> task, EdgeFinder find)
      : Epoch(schedule, task->sizes),
        task_(std::move(task)),
        find_(std::move(find)),
        rng_(random_seed_of(kNegatives, task_->options.fixed ? 0 : schedule.epoch)) {}

  BatchPlan plan(Offset step) const override {
    BatchPlan plan = select(step);
    Ends ends(task_->graph.types().size());
    bool timed = false;
    for (std::size_t input = 0; input < task_->inputs.size(); ++input) {
      plan.links.push_back(add_pairs(input, plan.input_ids[input], ends));
      timed |= !task_->inputs[input].times.empty();
    }
    const bool disjoint = timed || task_->options.disjoint;
    ends.make_seeds(plan.seeds, disjoint, timed);
    for (std::size_t input = 0; !disjoint && input < task_->inputs.size(); ++input) {
      const std::span<Offset> pairs = plan.links[input].pairs.span();
      ends.merge(plan.seeds, task_->inputs[input].source_type, pairs.first(pairs.size() / 2));
      ends.merge(plan.seeds, task_->inputs[input].destination_type, pairs.last(pairs.size() / 2));
    }
    std::vector<std::vector<Offset>> hidden = hidden_by(plan.input_ids);
    for (std::size_t r = 0; r < hidden.size(); ++r) {
      const Array<Offset> always = task_->excluded.empty() ? Array<Offset>() : task_->excluded[r];
      sort_distinct(hidden[r]);
      plan.seeds.excluded.push_back(hidden[r].empty() ? always : merged(hidden[r], always));
    }
    return plan;
  }

 private:
  LinkPlan add_pairs(std::size_t input, const Array<Offset>& items, Ends& ends) const {
    const LinkTargets& targets = task_->inputs[input];
    const Offset count = items.size();
    const auto time_of = [&](Offset i) {
      return targets.times.empty() ? kAnyTime : targets.times[items[i]];
    };
    const double wanted = std::ceil(task_->options.negatives * static_cast<double>(count));
    constexpr Offset kMost = kMaxNodes / 16;
    require(wanted <= kMost, "a batch would have ", wanted, " negatives; the limit is ", kMost);
    constexpr Offset kBytes = sizeof(Negative) + 6 * sizeof(Offset);  // with its pair and its ends
    if (static_cast<Offset>(wanted) > memory_limit() / kBytes) {
      fail<MemoryError>("a batch would have ", wanted, " negatives of ", kBytes,
                        " bytes each, but the process may have ", memory_limit());
    }
    std::vector<Negative> negatives(static_cast<std::size_t>(wanted));
    for (Offset n = 0; n < std::ssize(negatives); ++n) {
      const Offset i = n % count;
      negatives[n] = {i,
                      {targets.sources[items[i]], -1},
                      time_of(i),
                      rng_.branch(input).branch(items[i]).branch(n / count)};
    }
    if (task_->options.negatives > 0) task_->samplers[input].draw(negatives, find_);

    std::vector<Offset> pairs;
    std::vector<Offset> owners;
    for (Offset i = 0; i < count; ++i)
      pairs.push_back(ends.add(targets.source_type, targets.sources[items[i]], time_of(i)));
    for (const Negative& negative : negatives) {
      owners.push_back(negative.target);
      pairs.push_back(task_->options.draw_sources
                          ? ends.add(targets.source_type, negative.pair.source, negative.time)
                          : Offset{pairs[negative.target]});
    }
    for (Offset i = 0; i < count; ++i) {
      pairs.push_back(
          ends.add(targets.destination_type, targets.destinations[items[i]], time_of(i)));
    }
    for (const Negative& negative : negatives) {
      pairs.push_back(ends.add(targets.destination_type, negative.pair.destination, negative.time));
    }
    return {Array<Offset>(std::move(pairs)), Array<Offset>(std::move(owners))};
  }

  // By relation, the positions of the edges that would give the batch's targets away. The
  // relations that are searched do not depend on the batch, and each is searched once.
  std::vector<std::vector<Offset>> hidden_by(const std::vector<Array<Offset>>& input_ids) const {
    const auto& relations = task_->graph.relations();
    std::vector<std::vector<Offset>> hidden(relations.size());
    std::map<int, std::vector<NodePair>> by_relation;
    std::map<std::pair<int, int>, std::vector<NodePair>> by_types;
    for (std::size_t input = 0; input < input_ids.size(); ++input) {
      const LinkTargets& targets = task_->inputs[input];
      const Array<Offset>& items = input_ids[input];
      const auto add = [&](std::vector<NodePair>& pairs, const auto& from, const auto& to) {
        for (const Offset item : items) pairs.push_back({from[item], to[item]});
      };
      for (const int r : targets.hidden_in)
        add(by_relation[r], targets.sources, targets.destinations);
      for (const int r : targets.hidden_reversed_in)
        add(by_relation[r], targets.destinations, targets.sources);
      if (targets.reverses_anywhere) {
        add(by_types[{targets.destination_type, targets.source_type}], targets.destinations,
            targets.sources);
      }
      for (const HiddenEdges& edges : targets.hidden_edges) {
        std::vector<Offset> ids;
        for (const Offset item : items) ids.push_back(edges.ids[item]);
        const auto at = task_->graph.positions_of({}, edges.relation, Array(std::move(ids)));
        hidden[edges.relation].insert(hidden[edges.relation].end(), at.begin(), at.end());
      }
    }
    const auto hide = [&](int r, const std::vector<NodePair>& pairs) {
      for (const FoundEdge& edge : find_(r, pairs)) hidden.at(r).push_back(edge.position);
    };
    for (const auto& [r, pairs] : by_relation) hide(r, pairs);
    for (const int r : task_->options.exposed) {
      const auto found =
          by_types.find({relations.at(r).source_type, relations[r].destination_type});
      if (found != by_types.end()) hide(r, found->second);
    }
    return hidden;
  }

  std::shared_ptr<const LinkTask::State> task_;
  EdgeFinder find_;
  Rng rng_;
};

}  // namespace

LinkTask::LinkTask(Graph graph, const std::vector<LinkTargets>& inputs, LinkOptions options,
                   std::vector<Array<Offset>> excluded) {
  require(options.negatives >= 0, "negatives is ", options.negatives, ", but must be 0 or more");
  auto state = std::make_shared<State>(
      State{std::move(graph), inputs, std::move(options), std::move(excluded)});
  const auto& types = state->graph.types();
  for (const LinkTargets& targets : inputs) {
    const Offset size = targets.sources.size();
    check_endpoint_types(targets.source_type, targets.destination_type, types);
    check_node_ids({}, "pairs[0]", targets.sources, types[targets.source_type]);
    check_node_ids({}, "pairs[1]", targets.destinations, types[targets.destination_type]);
    bool matched = targets.destinations.size() == size &&
                   (targets.times.empty() || targets.times.size() == size);
    for (const HiddenEdges& edges : targets.hidden_edges) matched &= edges.ids.size() == size;
    require(matched, "every array of the targets needs ", size, " entries");
    if (state->options.negatives > 0)
      state->samplers.emplace_back(state->graph, targets, state->options.draw_sources);
    state->sizes.push_back(size);
  }
  state_ = state;
}

std::shared_ptr<Epoch> LinkTask::epoch(const Schedule& schedule, EdgeFinder finder) const {
  if (!finder) {
    finder = [state = state_](int relation, std::span<const NodePair> queries) {
      return find_edges(state->graph, relation, queries);
    };
  }
  return std::make_shared<LinkEpoch>(schedule, state_, std::move(finder));
}

}  // namespace khop
