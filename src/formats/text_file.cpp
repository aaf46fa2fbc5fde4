#include "formats/text_file.h"

#include "formats/file_type.h"
#include "io/file.h"

namespace lockstep::inline formats {

std::string read_text_file(const std::string& path, std::string_view role) {
  constexpr Index kLargestText = 32 << 20;
  std::string text = read_file(path, role, kLargestText);
  if (text.empty() || !is_text(text) || is_lfs_pointer(text))
    fail_wrong_file_type(path, role, text);
  // A lone carriage return must end a line, or a comment would swallow the following lines.
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] != '\n') text[i] = '\n';
  }
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return text;
}

}  // namespace lockstep::inline formats
