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

constexpr std::string_view kDecimalDigits = "0123456789";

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
  std::set<std::string_view> described;  // Those with any member that is no image.
  for (const Member& member : group.members) {
    stems.insert(member.stem);
    (member.kind == MemberKind::Image ? images : described).insert(member.stem);
    if (member.kind == MemberKind::Label) labels.insert(member.stem);
  }
  if (stems.size() == 1) return false;
  const auto is_labelled_image = [&](std::string_view stem) {
    return stem != group.key && images.contains(stem) && labels.contains(stem);
  };
  const auto is_numbered = [&](std::string_view stem) {
    if (stem == group.key) return false;
    const std::string_view rest = stem.substr(group.key.size() + 1);
    return rest.substr(0, rest.find('.')).find_first_not_of(kDecimalDigits) == rest.npos;
  };
  const auto is_shared = [&](std::string_view stem) {
    return (!images.contains(stem) && !is_numbered(stem)) ||
           (stem == group.key && labels.contains(stem));
  };
  // a.b.jpg with a.b.cls, beside a.c.cls or a.jpg.
  if (std::ranges::any_of(stems, is_labelled_image) &&
      (labels.size() > 1 || images.contains(group.key)))
    return true;
  // 7.cls or 7.meta.json describes all images of the sample 7.
  if (std::ranges::any_of(stems, is_shared)) return false;
  // cat.1.jpg and cat.2.jpg, or a.b.jpg and a.c.jpg with a caption each.
  if (std::ranges::any_of(stems, is_numbered) || described == images) return true;
  // john.doe.jpg and john.smith.jpg.
  return !images.contains(group.key) && !fields_recur;
}

// Of several members of one kind, takes the one with the first of these stems that any has.
std::optional<Member> pick_member(const Members& members,
                                  std::initializer_list<std::string_view> stems) {
  if (members.size() == 1) return members.front();
  for (const std::string_view stem : stems) {
    const auto count = std::ranges::count(members, stem, &Member::stem);
    if (count == 1) return *std::ranges::find(members, stem, &Member::stem);
    if (count > 1) break;
  }
  return std::nullopt;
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
    for (auto& [first_member, found] : samples_) {
      // Where 1.png has 1.mask.png beside it, a lone 2.mask.png is a sample that lacks its image.
      if (side_fields_.contains(found.image_field)) found.sample.image.reset();
      contents_.names.push_back(found.name);
      contents_.samples.push_back(found.sample);
    }
    return std::move(contents_);
  }

 private:
  struct FoundSample {
    std::string name;
    std::string image_field;
    ShardSample sample;
  };

  Members chosen_images(const MemberGroup& group) const {
    Members chosen;
    for (const Member& member : group.members) {
      if (!choice_.empty() && group.is_chosen(member, choice_)) chosen.push_back(member);
    }
    return chosen;
  }

  void add_sample(const MemberGroup& group) {
    if (is_stray(group)) return contents_.strays.add({1, group.members[0].tar->name});
    const std::optional<Member> image = pick_image(group);
    const std::string_view stem = image ? image->stem : group.key;
    const std::optional<Member> label = pick_beside(group, MemberKind::Label, stem);
    // Without an image, a member of an unknown format is the likeliest cause.
    const Members others = group.of_kind(MemberKind::Other);
    const Member named =
        image.value_or(others.empty() ? label.value_or(group.members[0]) : others[0]);
    const auto part_of = [](const std::optional<Member>& member) {
      return member ? std::optional(member->tar->part) : std::nullopt;
    };
    samples_[std::min(label.value_or(named).tar, named.tar)] = {
        named.tar->name,
        group.field_of(named),
        {part_of(image), part_of(label), part_of(pick_beside(group, MemberKind::Caption, stem)),
         part_of(pick_beside(group, MemberKind::Json, stem))}};
  }

  std::optional<Member> pick_image(const MemberGroup& group) {
    const Members all = group.of_kind(MemberKind::Image);
    const Members images = choice_.empty() ? all : chosen_images(group);
    if (images.empty()) return std::nullopt;
    const std::optional<Member> image = pick_member(images, {group.key});
    if (!image) {
      require_distinct(images);
      fail("the sample {} has several images, such as \"{}\" and \"{}\". Name one in image_member.",
           group.key, group.field_of(images[0]), group.field_of(images[1]));
    }
    for (const Member& other : all) {
      if (other.tar == image->tar) continue;
      contents_.other_images.add({1, other.tar->name});
      side_fields_.insert(group.field_of(other));
    }
    return image;
  }

  std::optional<Member> pick_beside(const MemberGroup& group, MemberKind kind,
                                    std::string_view stem) {
    const Members members = group.of_kind(kind);
    std::optional<Member> picked = pick_member(members, {stem, group.key});
    if (!picked && !members.empty())
      contents_.strays.add({std::ssize(members), members[0].tar->name});
    return picked;
  }

  static void require_distinct(const Members& images) {
    if (images[0].tar->name == images[1].tar->name)
      fail("it has {} twice. Keep one.", images[0].tar->name);
  }

  // A lone file that is neither an image nor a label, and that is not numbered as samples are.
  static bool is_stray(const MemberGroup& group) {
    const Member& member = group.members.front();
    const std::string_view name = member.stem.substr(member.name_start());
    const bool is_numbered = name.find_first_of(kDecimalDigits) == 0 ||
                             name.find_last_of(kDecimalDigits) == name.size() - 1;
    return group.members.size() == 1 && member.kind != MemberKind::Image &&
           member.kind != MemberKind::Label && !is_numbered;
  }

  std::string choice_;
  // In the order of the archive. The members of a key need not be adjacent: `tar` does not sort.
  std::map<const TarMember*, FoundSample> samples_;
  std::set<std::string> side_fields_;  // Of the images that were passed over.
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
