#include "distributed/fault_channel.h"

#include <boost/test/unit_test.hpp>

namespace lockstep::test {

BOOST_AUTO_TEST_SUITE(fault_channel)

BOOST_AUTO_TEST_CASE(records_are_found_and_removed_however_the_stream_is_cut) {
  const std::string before = "error: mine\n" + fault_record("abd", "another job's") + "\x1e 50%\r";
  const std::string stream =
      before + fault_record("abc", "two\nlines") + "after\n" + fault_record("abc", "a later one");
  for (std::size_t size = 1; size <= stream.size(); ++size) {
    FaultDecoder decoder("abc");
    std::string output;
    for (std::size_t at = 0; at < stream.size(); at += size)
      output += decoder.decode(stream.substr(at, size));
    BOOST_TEST(output == before + "after\n");
    BOOST_TEST(decoder.fault().value_or("") == "two\nlines");
  }
}

BOOST_AUTO_TEST_CASE(ordinary_output_is_no_fault_and_is_not_held_back) {
  FaultDecoder decoder("abc");
  for (const char* text : {"\nerror: mine\n", "abc \n", "an unfinished line"})
    BOOST_TEST(decoder.decode(text) == text);
  BOOST_TEST(!decoder.fault().has_value());
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
