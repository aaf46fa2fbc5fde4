#include "simulator/ptx/module.h"

#include <cxxabi.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "core/handle.h"
#include "core/portable.h"
#include "simulator/fault.h"
#include "simulator/ptx/instruction_set.h"

namespace lockstep::simulator::ptx {
namespace {

using Declarations = std::map<std::string_view, std::string_view>;

std::string without_comments(std::string_view text) {
  std::string result;
  for (std::size_t comment = 0; (comment = text.find("//")) != std::string_view::npos;) {
    result += text.substr(0, comment);
    text.remove_prefix(std::min(text.find('\n', comment), text.size()));
  }
  return result += text;
}

// "map<Elementwise, 4>".
std::string readable_name(const std::string& mangled) {
  const Handle<char*, std::free> demangled(
      abi::__cxa_demangle(mangled.c_str(), nullptr, nullptr, nullptr));
  std::string name = demangled ? demangled.get() : mangled;
  for (const std::string_view noise :
       {"void ", "lockstep::", "cuda::", "kernels::", "(anonymous namespace)::"}) {
    for (std::size_t at = 0; (at = name.find(noise)) != std::string::npos;)
      name.erase(at, noise.size());
  }
  const std::size_t template_end = name.find(">(");
  return name.substr(0, template_end != std::string::npos ? template_end + 1 : name.find('('));
}

// The bits of "12", "-1", "0x1FU", "0f3F800000" or "0d3FF0000000000000".
std::uint64_t bits_of(std::string_view literal) {
  if (literal.starts_with('-')) return -bits_of(literal.substr(1));
  if (literal.ends_with('U')) literal.remove_suffix(1);
  const bool is_hexadecimal = literal.size() > 2 && std::isalpha(literal[1]) != 0;
  std::uint64_t bits = 0;
  const auto [end, error] = std::from_chars(literal.begin() + (is_hexadecimal ? 2 : 0),
                                            literal.end(), bits, is_hexadecimal ? 16 : 10);
  require(error == std::errc() && end == literal.end(), "\"{}\" is not a number", literal);
  return bits;
}

Index size_in(std::string_view literal) { return static_cast<Index>(bits_of(literal)); }

// ".global .align 4 .b8 table[2] = {1, 2}".
struct Declaration {
  explicit Declaration(std::string_view text) {
    const Words words = split(text, " \t\n[]={},");
    auto word = words.begin();
    for (; word->starts_with('.'); ++word) {
      if (*word == ".align") {
        alignment = size_in(*++word);
      } else if (word->size() > 2 && std::isdigit((*word)[2]) != 0) {
        element_bytes = size_in(word->substr(2)) / 8;
      } else if (space.empty()) {
        space = *word;
      }
    }
    name = *word++;
    bytes =
        element_bytes *
        (text.find('[') != std::string_view::npos && word != words.end() ? size_in(*word++) : 1);
    initializer = {word, words.end()};
  }

  std::string_view space;
  std::string_view name;
  Index element_bytes = 0;
  Index alignment = 1;
  Index bytes = 0;
  Words initializer;
};

class Decoder {
 public:
  explicit Decoder(const Declarations& of_module) : of_module_(of_module) {
    int number = 0;
    for (const char* vector : {"%tid", "%ntid", "%ctaid", "%nctaid"}) {
      for (const char* axis : {".x", ".y", ".z"}) registers_[std::string(vector) + axis] = number++;
    }
    registers_["_"] = kSink;
  }

  Kernel decode(std::string_view head, std::string_view body) && {
    read_head(head);
    std::map<std::string_view, int> labels;
    std::map<int, std::string_view> branches;
    while (const std::optional<std::string_view> statement = take_statement(body)) {
      const auto place = static_cast<int>(kernel_.code.size());
      if (statement->ends_with(':')) {
        labels[statement->substr(0, statement->size() - 1)] = place;
      } else if (statement->starts_with('.')) {
        read_directive(*statement);
      } else if (*statement != "{" && *statement != "}") {
        if (read_instruction(*statement).flow == Flow::Branch)
          branches[place] = split(*statement, " \t").back();
      }
    }
    for (const auto& [place, label] : branches) kernel_.code[place].target = labels.at(label);
    kernel_.code.push_back({.flow = Flow::Exit});
    return std::move(kernel_);
  }

 private:
  void read_head(std::string_view head) {
    const std::size_t open = head.find('(');
    const std::size_t close = head.find(')');
    for (const std::string_view parameter : split(head.substr(open + 1, close - open - 1), ",\n"))
      declare(Declaration(parameter));
    const Words bounds = split(head.substr(close + 1), " \t\n,");
    auto extent = std::ranges::find(bounds, ".maxntid");
    if (extent == bounds.end()) return;
    kernel_.most_threads = 1;
    while (++extent != bounds.end() && !extent->starts_with('.'))
      kernel_.most_threads *= static_cast<int>(size_in(*extent));
  }

  void read_directive(std::string_view statement) {
    const Words words = split(statement, " \t\n,");
    if (words[0] == ".pragma" || words[0] == ".loc") return;
    if (words[0] != ".reg") return declare(Declaration(statement));
    // "%r<5>" declares %r0 to %r4.
    for (const std::string_view name : std::span(words).subspan(2))
      register_names_.insert(name.substr(0, name.find('<')));
  }

  void declare(const Declaration& variable) {
    const auto place_in = [&](Layout& layout, Space space) {
      const Index offset =
          round_up(layout.bytes, std::max(variable.alignment, variable.element_bytes));
      layout.variables.push_back({offset, variable.bytes});
      layout.bytes = offset + variable.bytes;
      addresses_[variable.name] = start_of(space) + offset;
    };
    if (variable.space == ".param") return place_in(kernel_.parameters, Space::Parameter);
    if (variable.space == ".shared") return place_in(kernel_.shared, Space::Shared);
    if (variable.space == ".local") return place_in(kernel_.local, Space::Local);
    require(
        (variable.space == ".global" || variable.space == ".const") && variable.element_bytes == 1,
        "the variable {} is of a kind that is not simulated", variable.name);
    place_in(kernel_.constants, Space::Constant);
    kernel_.constant_bytes.resize(kernel_.constants.bytes - variable.bytes);
    for (const std::string_view byte : variable.initializer)
      kernel_.constant_bytes.push_back(static_cast<std::byte>(bits_of(byte)));
    kernel_.constant_bytes.resize(kernel_.constants.bytes);
  }

  const Instruction& read_instruction(std::string_view statement) {
    InstructionText text(statement);
    std::optional<Instruction> instruction = instruction_for(text);
    require(instruction.has_value(), "the instruction \"{}\" is not simulated", statement);
    instruction->text = statement;
    if (!text.guard.empty()) {
      instruction->is_guard_negated = text.guard.starts_with('!');
      instruction->guard = register_of(text.guard.substr(instruction->is_guard_negated ? 1 : 0));
    }
    if (text.opcode[0] == "ld") std::swap(text.operands[0], text.operands[1]);
    if ((text.opcode[0] == "ld" || text.opcode[0] == "st") && text.operands[0].size() == 2) {
      instruction->offset = size_in(text.operands[0][1]);
      text.operands[0].pop_back();
    }
    if (instruction->flow != Flow::Next) text.operands.clear();
    for (const Words& operand : text.operands) {
      for (const std::string_view word : operand)
        instruction->operands.at(instruction->operand_count++) = register_of(word);
    }
    return kernel_.code.emplace_back(*instruction);
  }

  int register_of(std::string_view word) {
    const auto literal = [&](std::uint64_t bits) { return number_for(kernel_.literals, bits); };
    if (std::isdigit(word[0]) != 0 || word[0] == '-') return literal(bits_of(word));
    if (!addresses_.contains(word) && of_module_.contains(word))
      declare(Declaration(of_module_.at(word)));
    if (addresses_.contains(word)) return literal(addresses_.at(word));
    const std::string name(word);
    require(registers_.contains(name) || register_names_.contains(word) ||
                register_names_.contains(word.substr(0, word.find_last_not_of("0123456789") + 1)),
            "the operand {} is not simulated", word);
    return number_for(registers_, name);
  }

  int number_for(auto& numbers, const auto& key) {
    const auto [entry, is_new] = numbers.try_emplace(key, kernel_.registers);
    if (is_new) ++kernel_.registers;
    return entry->second;
  }

  const Declarations& of_module_;
  Kernel kernel_;
  std::set<std::string_view> register_names_;
  std::map<std::string, int> registers_;
  std::map<std::string_view, Address> addresses_;
};

// Takes a body off the text, with its braces.
std::string_view take_body(std::string_view& text) {
  std::size_t length = 0;
  for (int depth = 0; depth > 0 || length == 0; ++length)
    depth += text.at(length) == '{' ? 1 : text[length] == '}' ? -1 : 0;
  const std::string_view body = text.substr(0, length);
  text.remove_prefix(length);
  return body;
}

}  // namespace

Module::Module(std::string_view text) : text_(without_comments(text)) {
  std::string_view rest = text_;
  while (const std::optional<std::string_view> statement = take_statement(rest)) {
    const Words words = split(*statement, " \t\n(");
    require(std::ranges::count(words, ".func") == 0,
            "functions that are not inlined are not simulated");
    if (const auto entry = std::ranges::find(words, ".entry"); entry != words.end()) {
      entries_[entry[1]] = {*statement, take_body(rest)};
    } else if (words[0] == ".shared" || words[0] == ".global" || words[0] == ".const") {
      variables_[Declaration(*statement).name] = *statement;
    }
  }
}

Kernel& Module::kernel(const std::string& mangled_name) {
  if (const auto known = kernels_.find(mangled_name); known != kernels_.end()) return known->second;
  require(entries_.contains(mangled_name), "the PTX has no kernel {}", mangled_name);
  const auto [head, body] = entries_.at(mangled_name);
  Kernel kernel = Decoder(variables_).decode(head, body);
  kernel.name = readable_name(mangled_name);
  return kernels_[mangled_name] = std::move(kernel);
}

}  // namespace lockstep::simulator::ptx
