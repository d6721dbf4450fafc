#include "cluster/message.h"

#include <cstring>

namespace khop {
namespace {

constexpr Offset kWord = sizeof(Offset);

Offset padded(Offset bytes) { return ceil_div(bytes, kWord) * kWord; }

std::uint8_t* write_word(std::uint8_t* out, Offset word) {
  std::memcpy(out, &word, kWord);
  return out + kWord;
}

Offset read_word(Bytes& bytes) {
  Message::expect(bytes.size() >= kWord);
  Offset word = 0;
  std::memcpy(&word, bytes.data(), kWord);
  bytes = bytes.slice(kWord, bytes.size());
  Message::expect(word >= 0);
  return word;
}

using Mail = std::vector<std::vector<std::pair<Offset, Message>>>;  // [rank]: site and message

Mail exchange(const Network& network, const Mail& outgoing, const std::string& what) {
  // Ranks that are out of step would otherwise answer the wrong question.
  Offset topic = 0;
  for (const char letter : what)
    topic = (topic * 31 + static_cast<std::uint8_t>(letter)) % kMaxNodes;
  Parcels sent;
  Offset total = 0;
  for (const auto& messages : outgoing) {
    Offset size = 0;
    for (const auto& entry : messages) size += 2 * kWord + entry.second.encoded_size();
    sent.sizes.push_back(size);
    total += size;
  }
  sent.bytes = pooled_array<std::uint8_t>(total);
  std::uint8_t* out = sent.bytes.begin();
  for (const auto& messages : outgoing) {
    for (const auto& [site, message] : messages)
      out = message.encode(write_word(write_word(out, topic), site));
  }

  const Parcels received = network.exchange(sent, what);
  Message::expect(received.sizes.size() == outgoing.size());
  Mail incoming(outgoing.size());
  Offset start = 0;
  for (std::size_t rank = 0; rank < incoming.size(); ++rank) {
    const Offset size = received.sizes[rank];
    Message::expect(size >= 0 && size % kWord == 0 && size <= received.bytes.size() - start);
    for (Bytes rest = received.bytes.slice(start, start + size); !rest.empty();) {
      Message::expect(read_word(rest) == topic);
      const Offset site = read_word(rest);
      Message::expect(site < std::ssize(network.servers));
      incoming[rank].emplace_back(site, Message::decode(rest));
    }
    start += size;
  }
  return incoming;
}

}  // namespace

Offset Message::encoded_size() const {
  Offset size = kWord;
  for (const Bytes& array : arrays_) size += kWord + padded(array.size());
  return size;
}

std::uint8_t* Message::encode(std::uint8_t* out) const {
  out = write_word(out, std::ssize(arrays_));
  for (const Bytes& array : arrays_) {
    out = std::copy(array.begin(), array.end(), write_word(out, array.size()));
    out = std::fill_n(out, padded(array.size()) - array.size(), 0);
  }
  return out;
}

Message Message::decode(Bytes& bytes) {
  Message message;
  for (Offset left = read_word(bytes); left > 0; --left) {
    const Offset size = read_word(bytes);
    expect(size <= bytes.size() && padded(size) <= bytes.size());
    message.arrays_.push_back(bytes.slice(0, size));
    bytes = bytes.slice(padded(size), bytes.size());
  }
  return message;
}

std::vector<Message> ask(const Network& network, std::vector<Message> questions,
                         const Answerer& answer, const std::string& what) {
  std::vector<Message> answers(questions.size());
  Mail outgoing(network.ranks);
  for (int site = 0; site < std::ssize(questions); ++site) {
    if (questions[site].empty()) continue;
    if (network.servers[site] == network.rank) {
      answers[site] = answer(site, questions[site]);
    } else {
      outgoing.at(network.servers[site]).emplace_back(site, std::move(questions[site]));
    }
  }
  if (network.ranks == 1) return answers;
  Mail asked = exchange(network, outgoing, "requests for " + what);
  for (auto& messages : asked) {
    for (auto& [site, message] : messages) message = answer(static_cast<int>(site), message);
  }
  for (auto& messages : exchange(network, asked, what)) {
    for (auto& [site, message] : messages) answers[site] = std::move(message);
  }
  return answers;
}

}  // namespace khop
