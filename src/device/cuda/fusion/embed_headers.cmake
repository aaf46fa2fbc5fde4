# usage: cmake -DHEADERS=... -DOUTPUT=FILE -P embed_headers.cmake
# Joins headers into one string literal, without their includes and comments. So NVRTC needs no
# file, and a changed comment leaves the cache of kernels valid.
set(text "")
foreach(header IN LISTS HEADERS)
  file(READ "${header}" content)
  string(REGEX REPLACE "(#include|#pragma once|//)[^\n]*" "" content "${content}")
  string(APPEND text "${content}")
endforeach()
string(REGEX REPLACE "[ \n]*\n *" "\n" text "${text}")
file(WRITE "${OUTPUT}" "R\"headers(${text})headers\"\n")
