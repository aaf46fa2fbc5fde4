// The main of the programs that do without tests/support.
#define BOOST_TEST_MODULE cuda
#include <boost/test/unit_test.hpp>
