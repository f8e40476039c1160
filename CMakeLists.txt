cmake_minimum_required(VERSION 3.26)
project(hostless LANGUAGES CXX)

option(HOSTLESS_WERROR "Treat warnings as errors" OFF)
option(HOSTLESS_TESTS "Build the native tests in place of the Python module" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${HOSTLESS_WERROR})
add_compile_options(-Wall -Wextra -Wshadow -ffp-contract=off -fno-math-errno)
include_directories(csrc)
find_package(Threads REQUIRED)
link_libraries(Threads::Threads)

add_library(hostless STATIC
  csrc/cpu/api.cpp
  csrc/cpu/quantiser.cpp
  csrc/cpu/thread_pool.cpp
  csrc/cuda/api.cpp
  csrc/fabric/api.cpp
  csrc/fabric/channel.cpp
  csrc/fabric/channel_api.cpp
  csrc/fabric/courier.cpp
  csrc/fabric/mover/api.cpp
  csrc/fabric/mover/link.cpp
  csrc/fabric/mover/mover.cpp
  csrc/fabric/mover/source.cpp
  csrc/fabric/mover/thread.cpp
  csrc/fabric/shm_endpoint.cpp
  csrc/fabric/verbs/api.cpp
  csrc/fabric/verbs/endpoint.cpp
  csrc/fabric/verbs/gid_table.cpp
  csrc/fabric/verbs/library.cpp
  csrc/fabric/verbs/port.cpp
  csrc/fabric/verbs/queue_pair.cpp
  csrc/fabric/tcp/api.cpp
  csrc/fabric/tcp/endpoint.cpp
  csrc/fabric/tcp/target.cpp
  csrc/scheduler/catalogue_api.cpp
  csrc/ring/api.cpp)
target_link_libraries(hostless PUBLIC ${CMAKE_DL_LIBS})

add_library(cpu_device OBJECT csrc/cpu/device.cpp)
add_executable(hostless-cpu-device)
target_link_libraries(hostless-cpu-device PRIVATE cpu_device hostless)

# One build of the kernels, as csrc/cpu/instruction_sets.h lists it. Further arguments are flags.
function(add_kernels name lanes registers)
  string(TOUPPER ${name} macro)
  add_library(kernels_${name} OBJECT ${PROJECT_SOURCE_DIR}/csrc/cpu/kernels.cpp)
  target_compile_definitions(kernels_${name} PRIVATE
    HL_BUILD=${name} HL_${macro} HL_LANES=${lanes} HL_REGISTERS=${registers})
  target_compile_options(kernels_${name} PRIVATE ${ARGN})
endfunction()

# Plainest first: where builds share an inline function, the linker keeps the first copy, and that
# must be one that every CPU can run.
add_kernels(portable 4 16)
set(kernel_builds kernels_portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_kernels(avx2 8 16 -mavx2 -mfma -mf16c -mtune=haswell)
  add_kernels(avx512 16 32 -mavx512f -mavx512bw -mavx2 -mfma -mf16c)
  list(APPEND kernel_builds kernels_avx2 kernels_avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_kernels(neon 4 32)
  list(APPEND kernel_builds kernels_neon)
endif()
target_link_libraries(hostless-cpu-device PRIVATE ${kernel_builds})

if(HOSTLESS_TESTS)
  add_subdirectory(tests/csrc)
  return()
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.SABIModule)
set(bound_headers
  ring/wire.h
  ring/kv.h
  ring/api.h
  fabric/api.h
  fabric/channel_api.h
  fabric/mover/api.h
  fabric/tcp/api.h
  fabric/verbs/api.h
  scheduler/config.h
  scheduler/catalogue_api.h
  cpu/launch.h
  cpu/api.h
  cpu/quantiser.h
  cuda/launch.h
  cuda/api.h
  simulator/api.h)
list(TRANSFORM bound_headers PREPEND ${PROJECT_SOURCE_DIR}/csrc/ OUTPUT_VARIABLE bound_paths)
set(generator ${PROJECT_SOURCE_DIR}/csrc/bindings/generate.py)
add_custom_command(
  OUTPUT native.cpp
  COMMAND Python::Interpreter ${generator} native.cpp ${bound_headers}
  DEPENDS ${generator} ${bound_paths})
add_library(simulator STATIC
  csrc/simulator/api.cpp
  csrc/simulator/engine.cpp
  csrc/simulator/mover.cpp
  csrc/simulator/node.cpp
  csrc/simulator/pool.cpp)
Python_add_library(_native MODULE USE_SABI 3.11 WITH_SOABI native.cpp)
target_compile_options(_native PRIVATE -w)  # cffi writes this file
target_link_libraries(_native PRIVATE simulator hostless)

install(TARGETS _native hostless-cpu-device DESTINATION hostless)
