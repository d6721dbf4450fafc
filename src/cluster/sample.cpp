// One round of questions for each hop, covering all relations.
#include "cluster/message.h"
#include "cluster/shape.h"
#include "graph/check.h"
#include "sample/cpu/builder.h"
#include "sample/cuda/lists.h"

namespace khop {
namespace {

// What the owner of some lists knows about one relation of a question.
struct Lists {
  const Partition& partition;
  int relation;
  std::uint64_t random_seed;
  Array<Time> times;
  Array<Offset> excluded;  // positions in this partition
  Frontier nodes;

  DrawRule rule(const SampleOptions& options) const {
    const Graph& graph = partition.graph;
    return eligibility_rule(view_of(graph.relations()[relation], graph.types()), options, times,
                            excluded);
  }
};

Array<Offset> local_positions(const Partition& partition, int relation,
                              const Array<Offset>& global_ids) {
  const Array<Offset>& held = partition.global_ids[relation];
  std::vector<Offset> ids;
  for (const Offset id : global_ids) {
    const Offset* found = std::lower_bound(held.begin(), held.end(), id);
    if (found != held.end() && *found == id) ids.push_back(found - held.begin());
  }
  return partition.graph.positions_of({}, relation, Array<Offset>(std::move(ids)));
}

// Asks the owners of each relation's nodes about their lists.
class Round {
 public:
  Round(const PartitionedGraph& graph, const SampleOptions& options, const Seeds& seeds,
        const std::vector<Frontier>& nodes, const std::string& what,
        const std::function<void(const Lists&, Message&)>& reply) {
    const Graph& shape = checked_shape(graph);
    const auto relations = static_cast<int>(nodes.size());
    for (int r = 0; r < relations; ++r) {
      const Array<NodeId>& owners = graph.owners.at(shape.relations()[r].destination_type);
      routings.emplace_back(graph.network, nodes[r].size(),
                            [&](Offset i) { return owners[nodes[r].ids[i]]; });
    }
    std::vector<Message> questions(graph.network.servers.size());
    for (int site = 0; site < std::ssize(questions); ++site) {
      questions[site].put(std::vector{seeds.random_seed}).put(seeds.times);
      for (int r = 0; r < relations; ++r) {
        questions[site].put(routings[r].items(site).empty() ? Array<Offset>()
                                                            : excluded_of(seeds, r));
        questions[site]
            .put(routings[r].select(site, nodes[r].ids))
            .put(routings[r].select(site, nodes[r].roots));
      }
    }
    const auto answer = [&](int site, Message& question) {
      const Partition& partition = at_site(graph.local, site);
      const std::uint64_t random_seed = question.take<std::uint64_t>(1)[0];
      const auto times = question.take<Time>();
      Message message;
      for (int r = 0; r < relations; ++r) {
        const auto excluded = local_positions(partition, r, question.take<Offset>());
        const auto ids = question.take<Offset>();
        const auto roots = question.take<Offset>(options.has_roots() ? ids.size() : 0);
        const int type = shape.relations()[r].destination_type;
        check_node_ids({}, "ids", ids, shape.types()[type]);
        for (const Offset id : ids) check_owner(graph.owners[type], id, site);
        check_row_ids({}, "roots", roots, options.timed ? times.size() : kMaxNodes);
        reply({partition, r, random_seed, times, excluded, {ids, roots}}, message);
      }
      return message;
    };
    answers = ask(graph.network, std::move(questions), answer, what);
  }

  std::vector<Routing> routings;  // [relation]
  std::vector<Message> answers;   // [site], each with every relation's reply in order
};

void reply_with_draws(const Lists& lists, DrawRule rule, Message& message, const Context* gpu,
                      const ResidentGraph* resident) {
  Draws draws;
  if (gpu != nullptr) {
    rule.relation = view_of(resident->relations.at(lists.relation), resident->types);
    cuda::draw_to_host(*gpu, rule, lists.times, lists.excluded, lists.nodes, draws);
  } else {
    draw(rule, lists.nodes, draws);
  }
  const auto ids = draws.edge_ids.array();
  for (Offset& id : ids) id = lists.partition.global_ids[lists.relation][id];
  message.put(draws.offsets.array()).put(draws.sources.array()).put(ids);
}

// Appends the sites' draws in the order of the nodes that they were asked about.
void merge_draws(Round& round, int relation, Offset nodes, const NodeType& sources, Offset fanout,
                 Draws& out) {
  struct Reply {
    Array<Offset> offsets;
    Array<NodeId> sources;
    Array<Offset> ids;
    Offset next = 0;
  };
  const Routing& routing = round.routings[relation];
  std::vector<Reply> replies(round.answers.size());
  Offset total = 0;
  for (int site = 0; site < std::ssize(replies); ++site) {
    Reply& reply = replies[site];
    reply.offsets = round.answers[site].take<Offset>();
    reply.sources = round.answers[site].take<NodeId>();
    reply.ids = round.answers[site].take<Offset>(reply.sources.size());
    check_indptr({}, IdView(reply.offsets), std::ssize(routing.items(site)), reply.ids.size());
    check_node_ids({}, "sources", reply.sources, sources);
    Message::expect(std::ranges::all_of(reply.ids, [](Offset id) { return id >= 0; }));
    total += reply.ids.size();
  }
  Offset at = out.edge_ids.size();
  out.sources.extend(total);
  out.edge_ids.extend(total);
  Offset* ends = out.offsets.extend(nodes);
  for (Offset i = 0; i < nodes; ++i) {
    Reply& reply = replies[routing.site(i)];
    const Offset first = reply.offsets[reply.next++];
    const Offset last = reply.offsets[reply.next];
    Message::expect(fanout == kAllNeighbours || last - first <= fanout);
    for (Offset from = first; from < last; ++from, ++at) {
      out.sources[at] = reply.sources[from];
      out.edge_ids[at] = reply.ids[from];
    }
    ends[i] = at;
  }
}

}  // namespace

Sample PartitionedGraph::sample(const SampleOptions& options, const Seeds& seeds,
                                const PartitionsOnGpu* gpu) const {
  const Graph& shape = local.at(0).graph;
  const auto reply = [&](const Lists& lists, const DrawRule& rule, Message& message) {
    const auto* resident =
        gpu != nullptr ? &gpu->graphs.at(&lists.partition - local.data()) : nullptr;
    reply_with_draws(lists, rule, message, gpu != nullptr ? &gpu->context : nullptr, resident);
  };
  check_options(shape, options);
  check_seeds(shape, options, seeds);
  const auto relations = static_cast<int>(shape.relations().size());
  const auto sources_of = [&](int r) -> const NodeType& {
    return shape.types()[shape.relations()[r].source_type];
  };
  SampleBuilder builder(shape, options, seeds);
  std::vector<Frontier> nodes(relations);
  for (Offset hop = 0; hop < options.hops(); ++hop) {
    for (int r = 0; r < relations; ++r) nodes[r] = builder.frontier(r);
    Round round(
        *this, options, seeds, nodes, join("the neighbours of hop ", hop + 1),
        [&](const Lists& lists, Message& message) {
          reply(lists,
                hop_rule(lists.rule(options), options, lists.random_seed, lists.relation, hop),
                message);
        });
    for (int r = 0; r < relations; ++r) {
      merge_draws(round, r, nodes[r].size(), sources_of(r), options.fanouts[r][hop],
                  builder.draws(r));
    }
    builder.close_hop();
  }
  if (!options.induced) return builder.finish();
  for (int r = 0; r < relations; ++r) nodes[r] = builder.destinations(r);
  Round round(
      *this, options, seeds, nodes, "induced edges",
      [&](const Lists& lists, Message& message) { reply(lists, lists.rule(options), message); });
  for (int r = 0; r < relations; ++r) {
    Draws eligible;
    merge_draws(round, r, nodes[r].size(), sources_of(r), kAllNeighbours, eligible);
    builder.add_induced(r, 0, eligible);
  }
  return builder.finish();
}

std::vector<Degrees> PartitionedGraph::eligible_degrees(const SampleOptions& options,
                                                        const Seeds& seeds,
                                                        const Sample& drawn) const {
  std::vector<Frontier> nodes;
  for (const Relation& relation : local.at(0).graph.relations()) {
    const SampledNodes& reached = drawn.nodes.at(relation.destination_type);
    nodes.push_back({reached.ids, reached.roots});
  }
  Round round(*this, options, seeds, nodes, "degrees", [&](const Lists& lists, Message& message) {
    const auto counts_without = [&](const SelfLoops& loops) {
      auto counts = pooled_array<Offset>(lists.nodes.size());
      count_eligible(lists.rule(options), lists.nodes, loops, counts.data());
      return counts;
    };
    const SelfLoops& loops = lists.partition.self_loops[lists.relation];
    message.put(counts_without({}));
    message.put(loops.positions.empty() ? Array<Offset>() : counts_without(loops));
  });
  std::vector<Degrees> out;
  for (std::size_t r = 0; r < nodes.size(); ++r) {
    out.push_back({pooled_array<Offset>(nodes[r].size()), pooled_array<Offset>(nodes[r].size())});
    for (int site = 0; site < std::ssize(round.answers); ++site) {
      const auto& items = round.routings[r].items(site);
      const auto all = round.answers[site].take<Offset>(std::ssize(items));
      const auto fewer = round.answers[site].take<Offset>();
      Message::expect(fewer.empty() || fewer.size() == all.size());
      for (Offset i = 0; i < all.size(); ++i) {
        const Offset without_loops = fewer.empty() ? all[i] : fewer[i];
        Message::expect(without_loops >= 0 && without_loops <= all[i]);
        out[r].all[items[i]] = all[i];
        out[r].without_loops[items[i]] = without_loops;
      }
    }
  }
  return out;
}

}  // namespace khop
