#include "cluster/message.h"
#include "graph/check.h"

namespace khop {
namespace {

Bytes bytes_of(const Matrix& rows) {
  return {rows.owner, rows.row<std::uint8_t>(0), rows.rows * rows.row_bytes()};
}

Column merge_dense(const Routing& routing, std::vector<Message>& answers, const Matrix& like,
                   Offset count) {
  const Matrix out = Context{}.allocate(like.dtype, count, like.columns);
  const Offset width = out.row_bytes();
  for (int site = 0; site < std::ssize(answers); ++site) {
    const auto& items = routing.items(site);
    if (items.empty()) continue;
    const Bytes rows = answers[site].take<std::uint8_t>(std::ssize(items) * width);
    for (Offset i = 0; i < std::ssize(items); ++i) {
      std::copy_n(rows.begin() + i * width, width, out.row<std::uint8_t>(items[i]));
    }
  }
  return {{out}};
}

Column merge_sparse(const Routing& routing, std::vector<Message>& answers, const Matrix& like,
                    Offset count) {
  struct Rows {
    Array<Offset> indptr;
    Array<Offset> indices;
    Bytes values;
    Offset next = 0;
  };
  const Offset width = like.row_bytes();
  std::vector<Rows> parts(answers.size());
  Offset stored = 0;
  for (int site = 0; site < std::ssize(answers); ++site) {
    const Offset rows = std::ssize(routing.items(site));
    if (rows == 0) continue;
    Rows& part = parts[site];
    part.indptr = answers[site].take<Offset>();
    part.indices = answers[site].take<Offset>();
    part.values = answers[site].take<std::uint8_t>(part.indices.size() * width);
    check_indptr({}, IdView(part.indptr), rows, part.indices.size());
    stored += part.indices.size();
  }
  Column out{{Context{}.allocate(like.dtype, stored, like.columns)},
             pooled_array<Offset>(count + 1),
             pooled_array<Offset>(stored)};
  out.indptr[0] = 0;
  for (Offset i = 0; i < count; ++i) {
    Rows& part = parts[routing.site(i)];
    const Offset first = part.indptr[part.next++];
    const Offset size = part.indptr[part.next] - first;
    std::copy_n(part.indices.begin() + first, size, out.indices.begin() + out.indptr[i]);
    std::copy_n(part.values.begin() + first * width, size * width,
                out.values.rows.row<std::uint8_t>(out.indptr[i]));
    out.indptr[i + 1] = out.indptr[i] + size;
  }
  return out;
}

}  // namespace

std::vector<Column> gather_routed(const Network& network, const Routing& routing,
                                  const Array<Offset>& keys, const std::vector<Column>& like,
                                  const std::function<const std::vector<Column>&(int)>& columns_of,
                                  const std::function<void(int, std::span<Offset>)>& to_rows) {
  std::vector<Message> questions(network.servers.size());
  for (int site = 0; site < std::ssize(questions); ++site) {
    if (!routing.items(site).empty()) questions[site].put(routing.select(site, keys));
  }
  const auto answer = [&](int site, Message& question) {
    const auto rows = question.take<Offset>();
    to_rows(site, rows.span());
    Message reply;
    for (const Column& column : columns_of(site)) {
      const bool sparse = !column.indptr.empty();
      check_row_ids({}, "a partition's rows", rows,
                    sparse ? column.indptr.size() - 1 : column.values.rows.rows);
      const Column found = gather({}, column, rows);
      if (sparse) reply.put(found.indptr).put(found.indices);
      reply.put(bytes_of(found.values.rows));
    }
    return reply;
  };
  auto answers = ask(network, std::move(questions), answer, "rows of columns");
  std::vector<Column> out;
  out.reserve(like.size());
  for (const Column& column : like) {
    out.push_back((column.indptr.empty() ? merge_dense : merge_sparse)(
        routing, answers, column.values.rows, keys.size()));
  }
  return out;
}

std::vector<Column> gather(const Network& network, const Array<NodeId>& owners,
                           const std::vector<SiteRows>& local, const Array<Offset>& ids) {
  check_row_ids({}, "ids", ids, owners.size());
  for (const SiteRows& held : local) {
    require(held.rows.size() == owners.size(), "a partition has rows for ", held.rows.size(),
            " of ", owners.size(), " nodes");
  }
  const Routing routing(network, ids.size(), [&](Offset i) {
    for (const SiteRows& held : local) {
      if (held.rows[ids[i]] >= 0) return held.site;
    }
    return owners[ids[i]];
  });
  return gather_routed(
      network, routing, ids, local.at(0).columns,
      [&](int site) -> const std::vector<Column>& { return at_site(local, site).columns; },
      [&](int site, std::span<Offset> keys) {
        const Array<NodeId>& rows = at_site(local, site).rows;
        for (Offset& key : keys) key = key >= 0 && key < rows.size() ? rows[key] : -1;
      });
}

}  // namespace khop
