# usage: cmake -DNM=... -DLIBRARIES=... -DOUTPUT=FILE.c -P unknown_calls.cmake
# Defines each function of NVIDIA's libraries as an error. The definitions are weak, so those that
# the simulator has replace them.

# These touch no GPU, and are left to the real libraries.
set(passed_on
  "^cuda(GetErrorString|RuntimeGetVersion)$"
  "^nccl(GetErrorString|GetVersion)$"
  "^cudnn(GetErrorString|GetMaxDeviceVersion|GetProperty|.*VersionCheck)$"
  "^cublasLt(GetStatusString|GetVersion|GetProperty)$"
  "^cublasLt(MatmulDesc|MatmulPreference|MatrixLayout)(Create|Destroy|[GS]etAttribute|Init)")
list(JOIN passed_on "|" passed_on)

execute_process(COMMAND "${NM}" --dynamic --defined-only ${LIBRARIES}
  OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
set(source "int unknown_call(const char* name, const void* caller);\n")
string(REGEX MATCHALL " T (__cuda|cuda|cudnn|cublasLt|nccl|cu)[A-Z][A-Za-z0-9_]*" names "${symbols}")
list(TRANSFORM names REPLACE " T " "")
list(FILTER names EXCLUDE REGEX "${passed_on}")
list(REMOVE_DUPLICATES names)
foreach(name IN LISTS names)
  string(APPEND source "__attribute__((weak)) int ${name}(void) {"
    " return unknown_call(\"${name}\", __builtin_return_address(0)); }\n")
endforeach()
file(WRITE "${OUTPUT}" "${source}")
