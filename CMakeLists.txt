cmake_minimum_required(VERSION 3.26)
project(hostless LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
include_directories(csrc)

find_package(Python REQUIRED COMPONENTS Interpreter Development.SABIModule)
set(bound_headers ring/wire.h)
list(TRANSFORM bound_headers PREPEND ${PROJECT_SOURCE_DIR}/csrc/ OUTPUT_VARIABLE bound_paths)
add_custom_command(
  OUTPUT native.cpp
  COMMAND Python::Interpreter ${PROJECT_SOURCE_DIR}/csrc/bindings/generate.py native.cpp ${bound_headers}
  DEPENDS csrc/bindings/generate.py ${bound_paths})
Python_add_library(_native MODULE USE_SABI 3.11 WITH_SOABI native.cpp)
install(TARGETS _native DESTINATION hostless)
