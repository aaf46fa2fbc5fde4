// Groups the members of a shard into samples.
//
// As in WebDataset, a sample's key is a member's path up to the first dot of its name, and the rest
// names a field: 0042.input.jpg goes with 0042.output.cls. But file names such as cat.1.jpg have
// dots of their own, so a key grows by further parts while its members are not one sample.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/name_list.h"
#include "formats/tar.h"

namespace lockstep::inline data {

struct ShardSample {
  std::optional<FilePart> image;
  std::optional<FilePart> label;    // .cls
  std::optional<FilePart> caption;  // .txt
  std::optional<FilePart> json;
};

// Members that are not read, for a message.
struct UnusedMembers {
  void add(const UnusedMembers& others) {
    if (count == 0) first = others.first;
    count += others.count;
  }

  Index count = 0;
  std::string first;
};

struct ShardContents {
  std::vector<ShardSample> samples;
  NameList names;              // Of each sample's image or, if it has none, of another member.
  UnusedMembers other_images;  // Of samples that have several.
  UnusedMembers strays;  // A README, say, or a sample's captions of which none is the first choice.
};

// `image_member` picks among a sample's images, as "left.jpg" or "left". Without it, the image that
// has no field's name is taken. Throws Error if that leaves a choice.
ShardContents group_into_samples(const std::vector<TarMember>& members,
                                 const std::string& image_member);

}  // namespace lockstep::inline data
