#include "data/lists/sample_list.h"

#include <fmt/ranges.h>
#include <glog/logging.h>

#include <algorithm>

#include "core/error.h"
#include "core/layout.h"
#include "core/text.h"
#include "io/file.h"

namespace lockstep::inline data {
namespace {

std::string_view role_of(ListKind kind) {
  switch (kind) {
    case ListKind::Images: return "list of images";
    case ListKind::ImagePairs: return "list of images and labels";
    case ListKind::Clips: return "list of clips";
    case ListKind::Hdf5Files: break;
  }
  return "list of HDF5 files";
}

bool is_small_class(const Cells& labels) {
  return labels.size() == 1 && whole_number(labels[0]).value_or(kExactInFloat) < kExactInFloat;
}

bool lacks_labels(const ListEntry& entry) {
  return std::ranges::all_of(entry.labels, &std::string::empty);
}

}  // namespace

SampleList::SampleList(const std::string& path, ListKind kind, const ListOptions& options)
    : kind_(kind),
      label_use_(options.labels),
      lines_(path, role_of(kind)),
      list_root_(options.root) {
  if (auto layout = find_table_layout(lines_, kind, options.root, options.columns)) {
    table_ = {std::move(*layout), TableRoot(path, options.root)};
    index_rows();
  }
  if (!table_ || !options.is_root_inherited) {
    list_root_.require_files();
  } else if (!options.root.empty()) {
    at(place(0), [&] { table_->root.require_one_place((*this)[0].path); });
  }
  if (label_use_ != LabelUse::Unparsed) survey_labels(options.class_names);
  if (table_) log_columns();
}

void SampleList::index_rows() {
  for (Index next = table_->layout.first_entry; next < lines_.size();) {
    const Index start = next;
    if (!read_row(lines_, next, table_->layout.separator).empty()) table_->rows.push_back(start);
  }
  if (kind_ == ListKind::ImagePairs && table_->layout.labels.size() != 1)
    fail("{} must have one column of label images. Name it in label_columns.", lines_.path());
}

void SampleList::survey_labels(const ClassNames& class_names) {
  needs_checking_ = kind_ == ListKind::Clips;
  const auto visit_rows = [&](const std::function<void(const Cells&)>& visit) {
    for (Index i = 0; i < size(); ++i) {
      try {
        const Cells labels = (*this)[i].labels;
        visit(labels);
        needs_checking_ |= !is_small_class(labels);
      } catch (const Error&) {
        needs_checking_ = true;  // A malformed entry is reported then, or when it is read.
      }
    }
  };
  Cells names;
  for (const std::size_t column : table_ ? table_->layout.labels : std::vector<std::size_t>())
    names.push_back(table_->layout.column_name(column));
  try {
    labels_.emplace(visit_rows,
                    LabelColumns::Source{std::move(names), table_ ? table_->layout.separator : ' ',
                                         label_use_ == LabelUse::Required, class_names});
  } catch (const Error& error) {
    if (requires_labels()) fail("{}: {}", lines_.path(), error.what());
    LOG(WARNING) << fmt::format("No labels are read from {}: {}", lines_.path(), error.what());
    return;
  }
  if (label_use_ == LabelUse::Optional) return warn_of_invalid_labels();
  if (table_ && labels_->used().empty())
    fail("{} has no column of labels. Add one, or remove the layer's second top.", lines_.path());
}

void SampleList::warn_of_invalid_labels() const {
  Index invalid = 0;
  std::string first;
  for (Index i = 0; i < size() && needs_checking_ && !labels_->used().empty(); ++i) {
    try {
      if (const ListEntry entry = (*this)[i]; !lacks_labels(entry)) labels_->read(entry.labels);
    } catch (const Error& error) {
      if (invalid++ == 0) first = fmt::format("{}: {}", place(i), error.what());
    }
  }
  LOG_IF(WARNING, invalid > 0) << fmt::format("No label is read for {}. The first: {}",
                                              counted(invalid, "sample"), first);
}

void SampleList::log_columns() const {
  constexpr std::size_t kMostNames = 8;
  const TableLayout& layout = table_->layout;
  std::string text = fmt::format("{} from {} on, with paths in the column {}",
                                 counted(size(), "row"), place(0), layout.column_name(layout.path));
  Cells names = label_names();
  if (kind_ == ListKind::ImagePairs) names.push_back(layout.column_name(layout.labels[0]));
  if (names.size() > kMostNames) names = {fmt::format("{} columns", names.size())};
  if (!names.empty()) text += fmt::format(", and labels in {}", fmt::join(names, ", "));
  LOG(INFO) << "A table of " << text;
}

ListEntry SampleList::operator[](Index index) const {
  if (!table_) return split_list_line(lines_[index], kind_);
  Index next = table_->rows[index];
  return table_->layout.entry_of(read_row(lines_, next, table_->layout.separator));
}

std::optional<Label> SampleList::label_of(const ListEntry& entry) const {
  if (requires_labels()) {
    if (entry.labels.empty())
      fail("a line must be \"path label\", with spaces or tabs between its parts.");
    return labels_->read(entry.labels);
  }
  if (!labels_ || lacks_labels(entry)) return std::nullopt;
  try {
    return labels_->read(entry.labels);
  } catch (const Error&) {
    return std::nullopt;  // The warning has counted it.
  }
}

std::string SampleList::locate(const std::string& path) const {
  if (path.empty()) fail("the row has no path. Fill it in, or remove the row.");
  return table_ ? table_->root / path : list_root_ / path;
}

std::string_view SampleList::path_remedy() const {
  return table_ ? "Check the row, and root_folder: a path that is not under it starts from the "
                  "table's folder."
                : kListPathRemedy;
}

ClassLabels* SampleList::class_labels() {
  return labels_ && !labels_->classes().names().empty() ? &labels_->classes() : nullptr;
}

Cells SampleList::label_names() const {
  Cells names;
  if (!table_ || !labels_) return names;
  for (const std::size_t position : labels_->used())
    names.push_back(table_->layout.column_name(table_->layout.labels[position]));
  return names;
}

void SampleList::require_well_formed(const LabelCheck& check) const {
  if (!needs_checking_) return;
  for (Index i = 0; i < size(); ++i) {
    try {
      const ListEntry entry = (*this)[i];
      if (kind_ == ListKind::Clips) frame_count(entry);
      if (const std::optional<Label> label = label_of(entry); label && check) check(*label);
    } catch (const Error& error) {
      fail("{}: {}", place(i), error.what());
    }
  }
}

ClassNames find_listed_classes(const std::string& path, ListKind kind, const ListOptions& options) {
  // A pipe could not be read a second time.
  if (is_pipe_or_device(path)) return {};
  try {
    SampleList list(path, kind, options);
    return list.class_labels() != nullptr ? list.class_labels()->names() : ClassNames();
  } catch (const Error&) {
    return {};
  }
}

}  // namespace lockstep::inline data
