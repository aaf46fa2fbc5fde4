cmake_minimum_required(VERSION 3.22)
project(LockstepExample LANGUAGES CXX)

find_package(Lockstep 0.1 REQUIRED)
find_package(Threads REQUIRED)

add_executable(train_and_serve main.cpp)
target_link_libraries(train_and_serve PRIVATE Lockstep::lockstep Threads::Threads)
