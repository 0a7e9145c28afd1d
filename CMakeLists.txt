cmake_minimum_required(VERSION 3.20)
project(espalier VERSION 0.1.0 LANGUAGES C)

option(ESP_TESTS "Build the C tests (needs cmocka)" ON)
option(ESP_CUDA "Build the CUDA back end, if nvcc is found" ON)
option(ESP_MPI "Run as several ranks under mpirun or srun, if MPI is found" ON)
option(ESP_WERROR "Treat compiler warnings as errors" OFF)
set(ESP_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2 -g") # assertions stay on: they guard our own invariants
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# No implicit fused multiply-add: a value's bits must not depend on what the compiler inlined.
set(host_flags -ffp-contract=off -fno-math-errno -Wall -Wextra -Wshadow -Wvla -Wformat=2
               -Wno-missing-field-initializers)
if(ESP_WERROR)
  list(APPEND host_flags -Werror)
endif()
if(ESP_SANITIZE)
  list(APPEND host_flags -fsanitize=${ESP_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  set(CMAKE_C_FLAGS_RELEASE "-O1 -g1") # which builds in half the time, and still names lines
  add_link_options(-fsanitize=${ESP_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${host_flags}>"
                    "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes>")
add_compile_definitions(_GNU_SOURCE ESP_VERSION="${PROJECT_VERSION}")

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(DEPS REQUIRED IMPORTED_TARGET
                  json-c yaml-0.1 libpcre2-8 libutf8proc libcurl libcrypto liblzma zlib
                  libzstd snappy sqlite3 libxml-2.0 libmicrohttpd>=0.9.71)
find_library(STEMMER stemmer REQUIRED) # it has no pkg-config file

if(ESP_CUDA)
  include(CheckLanguage)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90) # newer GPUs compile the last one's PTX as they start
  endif()
  check_language(CUDA)
endif()

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER library_sources EXCLUDE REGEX "/src/(cli|compute/cuda)/[^/]*$")
# Only these files may use special instructions; the program checks the processor before it calls them.
set(kernels src/compute/cpu)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(FILTER library_sources EXCLUDE REGEX "isa_neon")
  set_source_files_properties(${kernels}/isa_avx2.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
  set_source_files_properties(${kernels}/isa_avx512.c PROPERTIES COMPILE_OPTIONS "-mavx512bw;-mfma")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(FILTER library_sources EXCLUDE REGEX "isa_avx")
  if(CMAKE_C_COMPILER_ID STREQUAL "GNU") # its early scheduling makes the tiles spill their sums
    set_source_files_properties(${kernels}/isa_neon.c PROPERTIES COMPILE_OPTIONS -fno-schedule-insns)
  endif()
else()
  list(FILTER library_sources EXCLUDE REGEX "isa_avx|isa_neon")
endif()
# The program carries the Python package, so that environments need no installation.
file(GLOB_RECURSE python_sources CONFIGURE_DEPENDS python/espalier/*.py)
add_custom_command(OUTPUT python_sources.c
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/python -DOUT=python_sources.c
          -P ${PROJECT_SOURCE_DIR}/scripts/embed_python.cmake
  DEPENDS ${python_sources} scripts/embed_python.cmake VERBATIM)
add_library(libespalier STATIC ${library_sources} python_sources.c)
set_target_properties(libespalier PROPERTIES OUTPUT_NAME espalier)
target_include_directories(libespalier PUBLIC include src)
target_link_libraries(libespalier PUBLIC PkgConfig::DEPS ${STEMMER} Threads::Threads m)

if(ESP_CUDA AND CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  set(CMAKE_CUDA_FLAGS_RELEASE "-O2")
  find_package(CUDAToolkit REQUIRED)
  add_subdirectory(src/compute/cuda)
  target_sources(libespalier PRIVATE $<TARGET_OBJECTS:cuda_back_end>)
  target_link_libraries(libespalier PUBLIC CUDA::cudart_static)
else()
  target_sources(libespalier PRIVATE src/compute/cuda/absent.c)
endif()

if(ESP_MPI)
  find_package(MPI QUIET COMPONENTS C)
endif()
if(ESP_MPI AND MPI_C_FOUND)
  set_source_files_properties(src/compute/transport.c PROPERTIES COMPILE_DEFINITIONS ESP_MPI)
  target_link_libraries(libespalier PRIVATE MPI::MPI_C)
endif()

file(GLOB program_sources CONFIGURE_DEPENDS src/cli/*.c)
add_library(commands OBJECT ${program_sources})
target_link_libraries(commands PUBLIC libespalier)
add_executable(espalier)
target_link_libraries(espalier PRIVATE commands)

if(ESP_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
