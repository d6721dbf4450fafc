// Multilevel partitioning whose finest level is streamed. Size-bounded label propagation finds
// clusters, whatever the order of the ids; clusters of clusters follow until few are left. Those
// are packed into parts, and on the way back down each level's nodes move wherever that lowers
//
//   (share of the edges that are cut) + pressure * (mean over the parts of their squared excess),
//
// where a part has one excess each for nodes, edges and seeds. The pressure rises from pass to
// pass, so balance is bought with the moves that cost the fewest edges.
#include "partition/assign_levels.h"

namespace khop {
namespace partition {
namespace {

constexpr int kClustersPerPart = 8;  // at least, so that packing has some freedom
constexpr int kClusterPasses = 8;
constexpr int kLeastRefinePasses = 4;
constexpr int kMostRefinePasses = 12;
constexpr double kFreeSize = 1.02;      // a part's size over the mean, above which it has an excess
constexpr double kBalancedSize = 1.03;  // and up to which it is accepted

double largest_share(const Load& load, const Load& total) {
  return std::ranges::max(load.shares_of(total));
}

class Partitioner {
 public:
  Partitioner(const Load& total, int parts) : total_(total), parts_(parts) {}

  // Starts from the `given` parts, unless there are none.
  template <class Level>
  Labels split(Level& level, const Labels& given, Rng rng) const {
    Labels labels = cluster(level, given, rng.branch(0));
    std::vector<Load> loads = renumber(level, labels);
    const bool shrank = std::ssize(loads) * 10 < level.size() * 9;
    Labels coarse_parts(given.empty() ? 0 : loads.size());
    for (Offset node = 0; node < std::ssize(given); ++node)
      coarse_parts[labels[node]] = given[node];
    {
      CoarseLevel coarse(std::move(loads), level.links_between(labels, rng.branch(1)));
      if (shrank) {
        coarse_parts = split(coarse, coarse_parts, rng.branch(2));
      } else {
        if (given.empty()) coarse_parts = pack(coarse, rng.branch(2));
        refine(coarse, coarse_parts);
      }
    }
    for (Offset& label : labels) label = coarse_parts[label];
    refine(level, labels);
    return labels;
  }

 private:
  struct Price {
    double pressure, free_size;
  };

  template <class Level>
  void refine(Level& level, Labels& labels) const {
    std::vector<Load> held(parts_);
    for (Offset node = 0; node < level.size(); ++node)
      held[labels[node]] = held[labels[node]] + level.load(node);
    const auto balanced = [&](const Load& load) {
      return largest_share(load, total_) * parts_ <= kBalancedSize;
    };
    Tally tally(parts_);
    Price price{2, kFreeSize};
    for (int pass = 1; pass <= kMostRefinePasses; ++pass, price.pressure *= 4) {
      level.prepare(labels);
      for (Offset node = 0; node < level.size(); ++node) {
        tally.count(level, node, labels);
        place(level.load(node), tally, price, held, labels[node]);
      }
      if (pass >= kLeastRefinePasses && std::ranges::all_of(held, balanced)) break;
    }
  }

  // Each node joins the cluster with room that it is most linked to. Ties go by a hash that all
  // nodes share, so that neighbours agree. A cluster stays within the given part of its first node.
  template <class Level>
  Labels cluster(Level& level, const Labels& given, Rng rng) const {
    Labels labels(level.size());
    std::iota(labels.begin(), labels.end(), 0);
    std::vector<Load> held(level.size());
    for (Offset node = 0; node < level.size(); ++node) held[node] = level.load(node);
    const double limit = 1.0 / kClustersPerPart / parts_;
    Tally tally(level.size());
    for (int pass = 0; pass < kClusterPasses; ++pass) {
      level.prepare(labels);
      Offset moved = 0;
      for (Offset node = 0; node < level.size(); ++node) {
        tally.count(level, node, labels);
        const Load load = level.load(node);
        const Offset own = labels[node];
        Offset best = own;
        for (const Offset label : tally.linked()) {
          if (!given.empty() && given[label] != given[node]) continue;
          const bool better = tally[label] != tally[best] ? tally[label] > tally[best]
                                                          : rng.bits(label) > rng.bits(best);
          if (better && largest_share(held[label] + load, total_) <= limit) best = label;
        }
        held[own] = held[own] - load;
        held[best] = held[best] + load;
        labels[node] = best;
        moved += best != own ? 1 : 0;
      }
      if (moved * 100 <= level.size()) break;
    }
    return labels;
  }

  // Numbers the clusters from 0, and returns their loads.
  template <class Level>
  static std::vector<Load> renumber(const Level& level, Labels& labels) {
    Labels numbers(level.size(), -1);
    std::vector<Load> loads;
    for (Offset node = 0; node < level.size(); ++node) {
      Offset& number = numbers[labels[node]];
      if (number < 0) {
        number = std::ssize(loads);
        loads.emplace_back();
      }
      labels[node] = number;
      loads[number] = loads[number] + level.load(node);
    }
    return loads;
  }

  // Places the largest first. No size is free here, so the parts fill at the same rate.
  Labels pack(const CoarseLevel& level, Rng rng) const {
    std::vector<Offset> order(level.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](Offset node) {
      return std::pair(-largest_share(level.load(node), total_), rng.bits(node));
    });
    Labels labels(level.size(), -1);
    std::vector<Load> held(parts_);
    Tally tally(parts_);
    for (const Offset node : order) {
      tally.count(level, node, labels);
      place(level.load(node), tally, {0.02, 0}, held, labels[node]);
    }
    return labels;
  }

  // Gives a node the part where it costs least. `part` is negative if it has none yet.
  void place(const Load& load, const Tally& tally, const Price& price, std::vector<Load>& held,
             Offset& part) const {
    const auto edges = static_cast<double>(std::max<Offset>(total_.edges, 1));
    const auto crowding = [&](Offset other) {
      return penalty(held[other] + load, price) - penalty(held[other], price);
    };
    const auto cost = [&](Offset other) {
      return crowding(other) - static_cast<double>(tally[other]) / edges;
    };
    if (part >= 0) held[part] = held[part] - load;
    const bool may_go_anywhere = part < 0 || crowding(part) > 0;
    part = std::max<Offset>(part, 0);
    double least = cost(part);
    const auto consider = [&](Offset other) {
      if (const double there = cost(other); there < least) {
        least = there;
        part = other;
      }
    };
    if (may_go_anywhere) {
      for (Offset other = 0; other < parts_; ++other) consider(other);
    } else {
      for (const Offset other : tally.linked()) consider(other);
    }
    held[part] = held[part] + load;
  }

  double penalty(const Load& load, const Price& price) const {
    double sum = 0;
    for (const double share : load.shares_of(total_)) {
      const double excess = std::max(0.0, share * parts_ - price.free_size);
      sum += excess * excess;
    }
    return price.pressure * sum / parts_;
  }

  Load total_;
  int parts_;
};

}  // namespace
}  // namespace partition

Owners assign_by_streaming(const Context& context, const Graph& graph,
                           const PartitionOptions& options) {
  if (options.parts == 1) return assign_by_hash(context, graph, options);
  const partition::FlatGraph flat(context, graph, options);
  partition::StreamedLevel level(flat);
  const partition::Partitioner partitioner(flat.total(), options.parts);
  return flat.owners_of(partitioner.split(level, {}, seeded_rng(options.random_seed)));
}

Owners rebalance(const Context& context, const Graph& graph, const PartitionOptions& options,
                 const Owners& owners) {
  const partition::FlatGraph flat(context, graph, options);
  const partition::Labels given = flat.labels_of(owners);
  partition::StreamedLevel level(flat);
  const partition::Partitioner partitioner(flat.total(), options.parts);
  return flat.owners_of(partitioner.split(level, given, seeded_rng(options.random_seed)));
}

}  // namespace khop
