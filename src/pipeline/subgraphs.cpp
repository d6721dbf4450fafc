#include "khop/pipeline/subgraphs.h"

#include <numeric>

#include "base/parallel.h"
#include "base/random.h"
#include "graph/check.h"
#include "graph/group.h"
#include "graph/view.h"
#include "khop/base/error.h"
#include "khop/sample/walks.h"

namespace khop {
namespace {

void check_one_relation(const Graph& graph) {
  require(graph.types().size() == 1 && graph.relations().size() == 1,
          "the graph must have one node type and one relation");
}

void label_inputs(const InputPlaces& places, BatchPlan& plan) {
  plan.input_ids.clear();
  for (std::size_t type = 0; type < places.size(); ++type) {
    const Array<Offset>& nodes = plan.seeds.ids[type];
    check_node_ids({}, "a subgraph's nodes", nodes, {"", places[type].size()});
    auto& ids = plan.input_ids.emplace_back(pooled_array<Offset>(nodes.size()));
    std::ranges::transform(nodes, ids.begin(), [&](Offset node) { return places[type][node]; });
  }
}

class GroupEpoch final : public Epoch {
 public:
  GroupEpoch(const Schedule& schedule, std::vector<NodeGroups> groups, Array<Offset> chosen,
             InputPlaces places, std::vector<Array<Offset>> excluded)
      : Epoch(schedule, {chosen.size()}),
        groups_(std::move(groups)),
        chosen_(std::move(chosen)),
        places_(std::move(places)),
        excluded_(std::move(excluded)) {
    require(places_.empty() || places_.size() == groups_.size(), "every node type needs places");
    for (const auto& [starts, members] : groups_) {
      require(!starts.empty(), "groups need their starts");
      const Offset count = starts.size() - 1;
      check_indptr({}, IdView(starts), count, members.empty() ? starts[count] : members.size());
      check_node_ids({}, "chosen", chosen_, {"group", count});
    }
  }

  BatchPlan plan(Offset step) const override {
    BatchPlan plan = select(step);
    for (const auto& [starts, members] : groups_) {
      std::vector<Offset> nodes;
      for (const Offset item : plan.input_ids[0]) {
        for (Offset at = starts[chosen_[item]]; at < starts[chosen_[item] + 1]; ++at) {
          nodes.push_back(members.empty() ? at : members[at]);
        }
      }
      plan.seeds.ids.emplace_back(std::move(nodes));
    }
    plan.seeds.excluded = excluded_;
    if (!places_.empty()) label_inputs(places_, plan);
    return plan;
  }

 private:
  std::vector<NodeGroups> groups_;
  Array<Offset> chosen_;
  InputPlaces places_;
  std::vector<Array<Offset>> excluded_;
};

class SaintEpoch final : public Epoch {
 public:
  SaintEpoch(const Schedule& schedule, Graph graph, SaintOptions options)
      : Epoch(schedule, {checked_bytes(options.steps, schedule.batch_size)}),
        graph_(std::move(graph)),
        options_(std::move(options)) {
    check_one_relation(graph_);
    require(options_.places.size() == 1, "the one node type needs places");
    require(options_.roots.rows > 0, "the graph has nothing to draw a subgraph from");
  }

  BatchPlan plan(Offset step) const override {
    BatchPlan plan = select(step);
    const Rng rng = seeded_rng(plan.seeds.random_seed);
    const IdView pool(options_.roots);
    const auto roots = pooled_array<Offset>(plan.input_ids[0].size());
    for (Offset i = 0; i < roots.size(); ++i) roots[i] = pool[rng.below(pool.size(), i + 1)];
    const WalkOptions walk{
        .length = options_.walk_length, .random_seed = rng.bits(0), .excluded = options_.excluded};
    const Array<Offset> nodes = random_walks({}, graph_, walk, roots).nodes;
    std::sort(nodes.begin(), nodes.end());
    const Offset size = std::unique(nodes.begin(), nodes.end()) - nodes.begin();
    plan.seeds.ids = {nodes.slice(nodes[0] < 0 ? 1 : 0, size)};
    plan.seeds.excluded = options_.excluded;
    label_inputs(options_.places, plan);
    return plan;
  }

 private:
  Graph graph_;
  SaintOptions options_;
};

}  // namespace

NodeGroups group_nodes(const Context& context, const Array<Offset>& labels, Offset count) {
  check_node_ids(context, "clusters", labels, {"cluster", count});
  const auto nodes = pooled_array<NodeId>(labels.size());
  std::iota(nodes.begin(), nodes.end(), 0);
  const Context lasting{.threads = context.threads, .allocator = allocate_pages};
  const Groups groups = group_by_key(lasting, IdView(labels), IdView(nodes), count);
  return {groups.indptr, groups.values};
}

Offset edge_between_groups(const Context& context, const Graph& graph,
                           const Array<Offset>& starts) {
  check_one_relation(graph);
  check_indptr(context, IdView(starts), std::max<Offset>(starts.size() - 1, 0),
               graph.types()[0].count);
  const RelationView view = view_of(graph.relations()[0], graph.types());
  const auto stray_in = [&](Offset group) -> Offset {
    for (Offset at = view.indptr[starts[group]]; at < view.indptr[starts[group + 1]]; ++at) {
      if (view.indices[at] < starts[group] || view.indices[at] >= starts[group + 1]) return at;
    }
    return -1;
  };
  const Offset group =
      parallel_find(context, starts.size() - 1, [&](Offset g) { return stray_in(g) >= 0; });
  return group < 0 ? -1 : view.edge_id(stray_in(group));
}

std::shared_ptr<Epoch> group_epoch(const Schedule& schedule, std::vector<NodeGroups> groups,
                                   Array<Offset> chosen, InputPlaces places,
                                   std::vector<Array<Offset>> excluded) {
  return std::make_shared<GroupEpoch>(schedule, std::move(groups), std::move(chosen),
                                      std::move(places), std::move(excluded));
}

std::shared_ptr<Epoch> saint_epoch(const Schedule& schedule, Graph graph, SaintOptions options) {
  return std::make_shared<SaintEpoch>(schedule, std::move(graph), std::move(options));
}

Appearances count_appearances(const Context& context, const Graph& graph, const Epoch& epoch) {
  check_one_relation(graph);
  Appearances counts{zeroed_array<Offset>(graph.types()[0].count),
                     zeroed_array<Offset>(graph.relations()[0].indices.size())};
  const auto add = [](const Array<Offset>& totals, const Array<Offset>& ids) {
    for (const Offset id : ids) std::atomic_ref(totals[id]).fetch_add(1, std::memory_order_relaxed);
  };
  SampleOptions options{.fanouts = {}, .induced = true};
  options.fanouts.resize(1);
  run_tasks(context.threads, epoch.steps(), [&](Offset step) {
    const Sample drawn = sample(graph, options, epoch.plan(step).seeds);
    add(counts.nodes, drawn.nodes[0].ids);
    add(counts.edges, drawn.edges[0].ids);
  });
  return counts;
}

}  // namespace khop
