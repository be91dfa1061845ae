cmake_minimum_required(VERSION 3.18)
project(feedframe LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(_native NOMINSIZE ${sources})
target_link_libraries(_native PRIVATE Python::NumPy)
# No -march: CPU features are chosen at run time. Unfused arithmetic gives the same results on every CPU.
target_compile_options(_native PRIVATE -Wall -Wextra -ffp-contract=off)
install(TARGETS _native LIBRARY DESTINATION feedframe)
