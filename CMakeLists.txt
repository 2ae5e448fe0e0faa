cmake_minimum_required(VERSION 3.21...4.0)
project(ivnet LANGUAGES CXX)

option(IVNET_WERROR "Treat compiler warnings as errors" OFF)
option(IVNET_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Link-time optimisation could move code from one instruction set's file into another's.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(OpenMP REQUIRED)

include_directories(src/cpp)
# Nothing reads errno or floating-point traps; without them roots and selections vectorise.
add_compile_options(-Wall -Wextra -Wshadow -fno-math-errno -fno-trapping-math)
# Clang warns of each `omp simd` loop that it leaves scalar.
add_compile_options($<$<CXX_COMPILER_ID:Clang,AppleClang>:-Wno-pass-failed>)
if(IVNET_WERROR)
  add_compile_options(-Werror)
endif()
if(IVNET_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

file(GLOB_RECURSE bindings CONFIGURE_DEPENDS src/cpp/bindings/*.cpp)
file(GLOB_RECURSE engine CONFIGURE_DEPENDS src/cpp/engine/*.cpp)
pybind11_add_module(_core ${bindings} ${engine})
# Instantiating pybind11's templates in each file of bindings would double the time of a build.
set_target_properties(_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_source_files_properties(${bindings} PROPERTIES UNITY_GROUP bindings)
target_link_libraries(_core PRIVATE OpenMP::OpenMP_CXX)
install(TARGETS _core DESTINATION ivnet)

function(add_kernels isa)
  add_library(kernels_${isa} OBJECT src/cpp/kernels/table.cpp)
  target_compile_definitions(kernels_${isa} PRIVATE IVNET_ISA=${isa})
  # Kernels write a * b + c and rely on the compiler to fuse it.
  target_compile_options(kernels_${isa} PRIVATE -ffp-contract=fast ${ARGN})
  target_link_libraries(_core PRIVATE kernels_${isa})
endfunction()

add_kernels(baseline)
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" IVNET_X86_64)
if(IVNET_X86_64)
  add_kernels(avx2 -mavx2 -mfma -mpopcnt)
  add_kernels(avx512 -mavx512f -mavx512dq -mavx512vl -mavx512bw -mavx512vnni -mfma -mpopcnt)
endif()
check_cxx_symbol_exists(__aarch64__ "" IVNET_AARCH64)
# Apple's baseline already has the dot products of bytes.
if(IVNET_AARCH64 AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
  add_kernels(dotprod -march=armv8.2-a+dotprod)
endif()
