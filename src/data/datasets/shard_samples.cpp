#include "data/datasets/shard_samples.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/error.h"
#include "core/text.h"
#include "data/image_names.h"
#include "data/images/encoded_image.h"

namespace lockstep::inline data {
namespace {

enum class MemberKind { Image, Label, Caption, Json, Other };

struct Member {
  explicit Member(const TarMember& stored) : tar(&stored), stem(stored.name) {
    const std::size_t dot = stem.rfind('.');
    if (dot != stem.npos && dot >= name_start()) stem = stem.substr(0, dot);
    const std::string extension = lower_case(stored.name.substr(stem.size()));
    if (extension == ".cls") {
      kind = MemberKind::Label;
    } else if (extension == ".txt") {
      kind = MemberKind::Caption;
    } else if (extension == ".json") {
      kind = MemberKind::Json;
    } else if (is_image(stored.start) || has_image_extension(extension)) {
      // A damaged image must be reported, and not be replaced by another of its sample.
      kind = MemberKind::Image;
    }
  }

  std::size_t name_start() const { return tar->name.rfind('/') + 1; }

  const TarMember* tar;
  std::string_view stem;  // The path without its last extension.
  MemberKind kind = MemberKind::Other;
};

using Members = std::vector<Member>;

// The members that start with one key.
struct MemberGroup {
  // "left.jpg" for 0042.left.jpg.
  std::string field_of(const Member& member) const {
    return member.tar->name.substr(std::min(key.size() + 1, member.tar->name.size()));
  }

  bool is_chosen(const Member& member, const std::string& choice) const {
    const std::string field = lower_case(field_of(member));
    return member.kind == MemberKind::Image && (field == choice || field.starts_with(choice + '.'));
  }

  Members of_kind(MemberKind kind) const {
    Members some = members;
    std::erase_if(some, [&](const Member& member) { return member.kind != kind; });
    return some;
  }

  std::set<std::string> image_fields() const {
    std::set<std::string> fields;
    for (const Member& image : of_kind(MemberKind::Image)) fields.insert(field_of(image));
    return fields;
  }

  std::string_view key;
  Members members;
};

// `fields_recur` says that another key has images with the same fields, as WebDataset's samples do.
bool holds_several_samples(const MemberGroup& group, bool fields_recur) {
  std::set<std::string_view> stems;
  std::set<std::string_view> images;
  std::set<std::string_view> labels;
  for (const Member& member : group.members) {
    stems.insert(member.stem);
    if (member.kind == MemberKind::Image) images.insert(member.stem);
    if (member.kind == MemberKind::Label) labels.insert(member.stem);
  }
  if (stems.size() == 1) return false;
  const auto is_labelled_image = [&](std::string_view stem) {
    return stem != group.key && images.contains(stem) && labels.contains(stem);
  };
  const auto is_numbered = [&](std::string_view stem) {
    if (stem == group.key) return false;
    const std::string_view rest = stem.substr(group.key.size() + 1);
    return rest.substr(0, rest.find('.')).find_first_not_of("0123456789") == rest.npos;
  };
  // a.b.jpg and a.b.cls beside a.c.cls.
  if (labels.size() > 1 && std::ranges::any_of(stems, is_labelled_image)) return true;
  // cat.1.jpg and cat.2.jpg, unless cat.cls labels both.
  if (std::ranges::any_of(stems, is_numbered)) return !labels.contains(group.key);
  // john.doe.jpg and john.smith.jpg, which share nothing but the start of their names.
  return images == stems && !images.contains(group.key) && !fields_recur;
}

// Of several members of one kind, takes the one with the first of these stems that any has.
const Member* pick_member(const Members& members, std::initializer_list<std::string_view> stems) {
  if (members.size() == 1) return &members.front();
  for (const std::string_view stem : stems) {
    const auto count = std::ranges::count(members, stem, &Member::stem);
    if (count > 0) return count == 1 ? &*std::ranges::find(members, stem, &Member::stem) : nullptr;
  }
  return nullptr;
}

class SampleGrouper {
 public:
  explicit SampleGrouper(const std::string& image_member) : choice_(lower_case(image_member)) {}

  // Groups the members by their names up to the first dot from `key_size` on.
  void add_groups(const Members& members, std::size_t key_size) {
    std::map<std::string_view, MemberGroup> groups;
    for (const Member& member : members) {
      const std::size_t from = std::max(key_size, member.name_start());
      const std::string_view key = member.stem.substr(0, member.stem.find('.', from));
      groups.try_emplace(key, MemberGroup{key}).first->second.members.push_back(member);
    }
    std::map<std::set<std::string>, Index> keys_with_fields;
    for (const auto& [key, group] : groups) ++keys_with_fields[group.image_fields()];
    for (const auto& [key, group] : groups) {
      const bool is_several =
          chosen_images(group).empty() &&
          holds_several_samples(group, keys_with_fields[group.image_fields()] > 1);
      is_several ? add_groups(group.members, key.size() + 1) : add_sample(group);
    }
  }

  ShardContents finish() {
    for (const auto& [first_member, named] : samples_) {
      contents_.names.push_back(named.first);
      contents_.samples.push_back(named.second);
    }
    return std::move(contents_);
  }

 private:
  Members chosen_images(const MemberGroup& group) const {
    Members chosen;
    for (const Member& member : group.members) {
      if (!choice_.empty() && group.is_chosen(member, choice_)) chosen.push_back(member);
    }
    return chosen;
  }

  void add_sample(const MemberGroup& group) {
    const Members images =
        choice_.empty() ? group.of_kind(MemberKind::Image) : chosen_images(group);
    const Members labels = group.of_kind(MemberKind::Label);
    const Member* const image = pick_member(images, {group.key});
    if (image == nullptr && !images.empty()) {
      require_distinct(images);
      fail("the sample {} has several images, such as \"{}\" and \"{}\". Name one in image_member.",
           group.key, group.field_of(images[0]), group.field_of(images[1]));
    }
    const std::string_view stem = image != nullptr ? image->stem : group.key;
    const Member* const label = pick_member(labels, {stem, group.key});
    if (label == nullptr && !labels.empty())
      fail("{} and {} both label one sample. Keep one.", labels[0].tar->name, labels[1].tar->name);
    const Member& named = image != nullptr ? *image : label != nullptr ? *label : group.members[0];
    if (is_stray(group)) return contents_.strays.add({1, named.tar->name});
    for (const Member& other : group.of_kind(MemberKind::Image)) {
      if (image != nullptr && other.tar != image->tar)
        contents_.other_images.add({1, other.tar->name});
    }
    const auto part_of = [](const Member* member) {
      return member != nullptr ? std::optional(member->tar->part) : std::nullopt;
    };
    const auto pick = [&](MemberKind kind) {
      return part_of(pick_member(group.of_kind(kind), {stem, group.key}));
    };
    samples_[label != nullptr ? std::min(label->tar, named.tar) : named.tar] = {
        named.tar->name,
        {part_of(image), part_of(label), pick(MemberKind::Caption), pick(MemberKind::Json)}};
  }

  static void require_distinct(const Members& images) {
    if (images[0].tar->name == images[1].tar->name)
      fail("it has {} twice. Keep one.", images[0].tar->name);
  }

  // A lone file that is neither an image nor a label, and whose name has no number.
  static bool is_stray(const MemberGroup& group) {
    const Member& member = group.members.front();
    return group.members.size() == 1 && member.kind != MemberKind::Image &&
           member.kind != MemberKind::Label &&
           member.stem.find_first_of("0123456789", member.name_start()) == member.stem.npos;
  }

  std::string choice_;
  // In the order of the archive. The members of a key need not be adjacent: `tar` does not sort.
  std::map<const TarMember*, std::pair<std::string, ShardSample>> samples_;
  ShardContents contents_;
};

}  // namespace

ShardContents group_into_samples(const std::vector<TarMember>& members,
                                 const std::string& image_member) {
  Members visible;
  for (const TarMember& stored : members) {
    const Member member(stored);
    if (stored.name[member.name_start()] != '.') visible.push_back(member);
  }
  SampleGrouper grouper(image_member);
  grouper.add_groups(visible, 0);
  return grouper.finish();
}

}  // namespace lockstep::inline data
