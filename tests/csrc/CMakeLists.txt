# tests/support/native_builds.py configures this, and finds the programs in bin/.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set_target_properties(hostless-cpu-device PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

# The CPU device with the tile shapes and layouts of its avx512 entry in portable code, so that a
# machine without AVX-512 can run them.
if(TARGET kernels_avx512)
  add_library(kernels_wide OBJECT ${PROJECT_SOURCE_DIR}/csrc/cpu/kernels.cpp)
  target_compile_definitions(kernels_wide PRIVATE HL_BUILD=avx512 HL_LANES=16 HL_REGISTERS=32)
  target_compile_options(kernels_wide PRIVATE -Wno-psabi)  # vectors wider than any register
  add_executable(hostless-cpu-device-wide)
  target_link_libraries(hostless-cpu-device-wide PRIVATE
    cpu_device hostless kernels_portable kernels_avx2 kernels_wide)
  list(APPEND kernel_builds kernels_wide)
  # The installed device uses VNNI where it can, so these builds cover the other way.
  target_compile_definitions(kernels_avx512 PRIVATE HL_WITHOUT_VNNI)
endif()

foreach(kernels IN LISTS kernel_builds)
  target_compile_options(${kernels} PRIVATE ${HOSTLESS_KERNEL_LEVEL})
endforeach()

# Each is compiled as one unit, because most of the time goes to the headers that its files share.
add_library(simulation STATIC
  simulation/device.cpp
  simulation/frontend.cpp
  simulation/invariants.cpp
  simulation/kv_audit.cpp
  simulation/kv_simulation.cpp
  simulation/line.cpp
  simulation/overload.cpp
  simulation/scenario.cpp
  simulation/simulation.cpp)
target_include_directories(simulation PUBLIC .)
target_link_libraries(simulation PUBLIC hostless)
set_target_properties(simulation PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_executable(simulate simulation/main.cpp)
target_link_libraries(simulate PRIVATE simulation)

add_executable(simulate-on-gpu simulation/main.cpp)
target_compile_definitions(simulate-on-gpu PRIVATE HL_ON_GPU)
target_link_libraries(simulate-on-gpu PRIVATE simulation)

add_executable(cases
  cases_main.cpp
  connection_cases.cpp
  courier_cases.cpp
  drafting_cases.cpp
  fabric_cases.cpp
  mask_cases.cpp
  mover_cases.cpp
  policy_cases.cpp
  prefix_cache_cases.cpp
  pull_cases.cpp
  scheduling_cases.cpp
  tcp_cases.cpp
  thread_cases.cpp)
target_link_libraries(cases PRIVATE simulation)
target_compile_options(cases PRIVATE -O1)  # what they test is in the libraries
set_target_properties(cases PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_executable(scheduler-step ${PROJECT_SOURCE_DIR}/bench/scheduler_step.cpp)
target_include_directories(scheduler-step PRIVATE .)
target_link_libraries(scheduler-step PRIVATE hostless)

add_subdirectory(verbs EXCLUDE_FROM_ALL)
