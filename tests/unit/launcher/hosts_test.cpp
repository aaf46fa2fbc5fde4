#include "launcher/hosts.h"

#include "launcher/slurm.h"
#include "lockstep/error.h"
#include "support/expect.h"

namespace lockstep::test {

using namespace launcher;

namespace {

std::string slots_in(const std::string& hostfile) {
  std::string text;
  for (const ClusterHost& host : parse_hostfile(hostfile, "hosts"))
    text += fmt::format("{}:{} ", host.name, host.slots);
  return text;
}

using Refusals = std::vector<std::pair<std::string, std::string>>;

}  // namespace

BOOST_AUTO_TEST_SUITE(host_lists)

BOOST_AUTO_TEST_CASE(every_dialect_of_hostfile_gives_the_same_hosts) {
  for (const char* text :
       {"b slots=2\na slots=1\n", "# GPUs\r\n\r\n  b\tslots = 2  # new\r\na slots=1", "b:2\na\n",
        "b\na\nb\n", "b max_slots=2\na slots=1 max-slots=8\n", "b cpu=2\na count=1\n"}) {
    BOOST_TEST(slots_in(text) == "b:2 a:1 ", text);
  }
}

BOOST_AUTO_TEST_CASE(a_bad_hostfile_is_refused_with_its_line) {
  for (const auto& refusal : Refusals{{"a slots=2\n\na slots=2", "hosts:3: a is on line 1 too"},
                                      {"a\nb slots=two", "hosts:2: \"two\" is not a number"},
                                      {"a slots=0", "from 1 to"},
                                      {"a slots=99999999999", "from 1 to"},
                                      {"a slot=2", "\"slot=2\" is not slots=N"},
                                      {"a 4", "\"4\" is not slots=N"},
                                      {"a:2 slots=4", "twice"},
                                      {"a slots=4 max_slots=2", "more than max_slots"},
                                      {"me@a slots=1", "~/.ssh/config"},
                                      {"a\xC2\xA0slots=2", "a\\xC2\\xA0slots"},
                                      {"# none\n", "hosts names no host"}}) {
    expect_error([&] { slots_in(refusal.first); }, {refusal.second});
  }
}

BOOST_AUTO_TEST_CASE(a_name_that_could_be_a_flag_or_a_command_is_refused) {
  for (const std::string name : {"-oOption", "a;b", "$(b)", "a`b`", "a|b", "a/b", "+n1", "a\x1B"}) {
    expect_error([&] { slots_in(name); }, {"is not a name"});
    expect_error([&] { parse_selection(name); }, {"is not a name"});
    expect_error([&] { expand_node_list(name); }, {"is not a name"});
  }
}

BOOST_AUTO_TEST_CASE(a_selection_sorts_its_gpus_and_has_no_ranges) {
  const std::vector<SelectedGpus> selection = parse_selection("a@b:3, 1,3");
  BOOST_TEST_REQUIRE(selection.size() == 2);
  BOOST_TEST(selection[0].gpus.empty());
  BOOST_TEST(selection[1].gpus == (std::set{1, 3}));
  for (const auto& refusal : Refusals{{"a:0-3", "List each"},
                                      {"a:", "not a selection"},
                                      {"2,3", "localhost:2,3"},
                                      {"a@", "not a selection"},
                                      {"a:1@a:2", "twice"},
                                      {"a:-1", "not a GPU's number"}}) {
    expect_error([&] { parse_selection(refusal.first); }, {refusal.second});
  }
}

BOOST_AUTO_TEST_CASE(a_node_list_expands_as_scontrol_does) {
  BOOST_TEST(expand_node_list("gpu[08-10,3],login") ==
             (Args{"gpu08", "gpu09", "gpu10", "gpu3", "login"}));
  BOOST_TEST(expand_node_list("r[1-2]n[9-10]") == (Args{"r1n9", "r1n10", "r2n9", "r2n10"}));
  for (const char* list : {"a[1-", "a[]", "a[3-1]", "a[x]", "a[1,]", "a,", "a[0-2147483647]"}) {
    BOOST_CHECK_THROW(expand_node_list(list), Error);
  }
}

BOOST_AUTO_TEST_CASE(an_ipv6_address_is_refused_with_the_remedy) {
  for (const char* line :
       {"fd00::2", "fd00::2 slots=4", "[fd00::2]:4", "[fd00::2] slots=4", "fd00::2%eth0 slots=4"}) {
    expect_error([&] { slots_in(line); }, {"hosts:1", "\"fd00::2\" is an IPv6", "/etc/hosts"});
  }
  for (const char* text :
       {"::1", "a@[fd00::2]:0,1", "fd00::2:0,1", "2001:db8:0:0:0:0:0:2:1", "::ffff:192.0.2.1"}) {
    expect_error([&] { parse_selection(text); }, {"is an IPv6 address", "~/.ssh/config"});
  }
  BOOST_TEST(slots_in("fd00:2\n192.0.2.1:4") == "fd00:2 192.0.2.1:4 ");
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
