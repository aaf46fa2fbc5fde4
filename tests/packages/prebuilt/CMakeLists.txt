# Stands in for the top CMakeLists.txt, so that pip makes the wheel from a finished build.
cmake_minimum_required(VERSION 3.22)
project(Prebuilt LANGUAGES NONE)
install(SCRIPT "$ENV{LOCKSTEP_BUILD}/cmake_install.cmake" ALL_COMPONENTS)
