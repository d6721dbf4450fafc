#include "sample/eligible.h"

namespace khop {

DrawRule eligibility_rule(const RelationView& view, const SampleOptions& options,
                          const Array<Time>& times, const Array<Offset>& excluded) {
  // A relation without weights is uniform, and one without times has always existed.
  return {.relation = view,
          .rng = {},
          .weighted = options.weighted && view.cumulative_weights != nullptr,
          .timed = options.timed && view.timed(),
          .inclusive = options.inclusive,
          .window = options.window.value_or(-1),
          .root_times = times.data(),
          .excluded = excluded.data(),
          .num_excluded = excluded.size()};
}

DrawRule hop_rule(DrawRule rule, const SampleOptions& options, std::uint64_t random_seed,
                  int relation, Offset hop) {
  // LABOR's numbers belong to the sources, whichever relation reaches them.
  const int stream = options.labor ? rule.relation.source_type : relation;
  rule.rng = seeded_rng(random_seed).branch(hop).branch(stream);
  rule.labor = options.labor;
  rule.fanout = options.fanouts[relation][hop];
  rule.replace = options.replace;
  rule.latest = options.latest;
  return rule;
}

}  // namespace khop
