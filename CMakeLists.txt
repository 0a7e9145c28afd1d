cmake_minimum_required(VERSION 3.20)
project(espalier VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "Trains and runs language-model agents that act over many turns")
include(GNUInstallDirs)

option(ESP_TESTS "Build the C tests (needs cmocka)" ON)
option(ESP_CUDA "Build the CUDA back end, if nvcc is found" ON)
option(ESP_MPI "Run as several ranks under mpirun or srun, if MPI is found" ON)
option(ESP_FUZZ "Build the fuzz targets for libFuzzer too (needs Clang)" OFF)
option(ESP_WERROR "Treat compiler warnings as errors" OFF)
set(ESP_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2 -g") # assertions stay on: they guard our own invariants
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON) # the program and the shared library use the same objects

# No implicit fused multiply-add: a value's bits must not depend on what the compiler inlined.
set(host_flags -ffp-contract=off -fno-math-errno -fno-semantic-interposition
               -Wall -Wextra -Wshadow -Wvla -Wformat=2 -Wno-missing-field-initializers)
if(ESP_WERROR)
  list(APPEND host_flags -Werror)
endif()
if(ESP_SANITIZE)
  list(APPEND host_flags -fsanitize=${ESP_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  set(CMAKE_C_FLAGS_RELEASE "-O1 -g1") # which builds in half the time, and still names lines
  add_link_options(-fsanitize=${ESP_SANITIZE})
endif()
if(ESP_FUZZ) # tests/fuzz/stand_ins.c decides which pointer arithmetic is fatal
  list(APPEND host_flags -fsanitize=fuzzer-no-link -fsanitize-recover=pointer-overflow)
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
  # An nvcc that knows no H100 would stop the whole build.
  find_program(ESP_NVCC NAMES $ENV{CUDACXX} nvcc)
  if(ESP_NVCC AND NOT CMAKE_CUDA_COMPILER)
    execute_process(COMMAND ${ESP_NVCC} --version OUTPUT_VARIABLE nvcc_says ERROR_QUIET)
    unset(CMAKE_CUDA_COMPILER CACHE) # check_language would remember that there was none
  endif()
  if(nvcc_says MATCHES "release ([0-9.]+)" AND CMAKE_MATCH_1 VERSION_LESS 11.8)
    message(WARNING "${ESP_NVCC} is older than CUDA 11.8, so this build has no GPU back end")
  else()
    check_language(CUDA)
    if(ESP_NVCC AND NOT CMAKE_CUDA_COMPILER)
      message(WARNING "${ESP_NVCC} cannot compile, so this build has no GPU back end; install a g++ "
                      "that it supports (g++-11 for Debian 12's), or name one in CUDAHOSTCXX")
    endif()
  endif()
endif()

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER library_sources EXCLUDE REGEX "/src/(api|cli|cli/[^/]+|compute/cuda)/[^/]*$")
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
if(ESP_FUZZ) # no target runs the kernels, and instrumenting them takes Clang minutes
  file(GLOB tuned_sources ${kernels}/isa_*.c)
  set_property(SOURCE ${tuned_sources} APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=all)
endif()
add_library(libespalier STATIC ${library_sources})
# The program carries the Python package and the report's page, so that neither needs installing.
include(scripts/embed.cmake)
esp_embed(libespalier esp_python_sources ${PROJECT_SOURCE_DIR}/python espalier/*.py)
esp_embed(libespalier esp_page_sources ${PROJECT_SOURCE_DIR}/src/report/page *.html *.css *.js)
set_target_properties(libespalier PROPERTIES OUTPUT_NAME espalier_internal)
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
  target_compile_definitions(libespalier PRIVATE ESP_MPI)
  target_link_libraries(libespalier PRIVATE MPI::MPI_C)
endif()

# This transport.c comes before the library's, so whatever links it needs no MPI.
add_library(without_mpi OBJECT src/compute/transport.c)
target_link_libraries(without_mpi PUBLIC libespalier)
target_link_options(without_mpi INTERFACE LINKER:--as-needed)

# The commands, which the program and the public API share. Only the program has a terminal.
file(GLOB_RECURSE call_sources CONFIGURE_DEPENDS src/cli/*.c)
list(FILTER call_sources EXCLUDE REGEX "/(main|terminal)\\.c$")
add_library(calls OBJECT ${call_sources})
target_link_libraries(calls PUBLIC libespalier)
file(RELATIVE_PATH data_from_program ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DATADIR})
set_source_files_properties(src/cli/shipped.c PROPERTIES
                            COMPILE_DEFINITIONS ESP_RECIPES="${data_from_program}/espalier/recipes")

add_library(commands OBJECT src/cli/main.c src/cli/terminal.c)
target_link_libraries(commands PUBLIC libespalier)
target_sources(commands INTERFACE $<TARGET_OBJECTS:calls>)
add_executable(espalier)
target_link_libraries(espalier PRIVATE commands)

file(GLOB api_sources CONFIGURE_DEPENDS src/api/*.c)
add_library(shared SHARED ${api_sources})
target_include_directories(shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(shared PRIVATE calls without_mpi)
set(exports ${PROJECT_SOURCE_DIR}/src/api/exports.map)
target_link_options(shared PRIVATE LINKER:--version-script=${exports})
if(NOT ESP_SANITIZE) # Clang leaves a sanitizer's symbols to the program
  target_link_options(shared PRIVATE LINKER:--no-undefined)
endif()
# Releases only add to the API, so the SOVERSION stays.
set_target_properties(shared PROPERTIES OUTPUT_NAME espalier EXPORT_NAME espalier
                      VERSION ${PROJECT_VERSION} SOVERSION 0 LINK_DEPENDS ${exports})

# Links NAME_portable for scripts/carry.sh: its libraries are in ../lib, and it has no MPI, which
# would have to match the cluster's own.
function(add_portable name)
  add_executable(${name}_portable EXCLUDE_FROM_ALL ${ARGN})
  target_link_libraries(${name}_portable PRIVATE without_mpi)
  target_link_options(${name}_portable PRIVATE LINKER:--disable-new-dtags -static-libstdc++
                      -static-libgcc)
  set_target_properties(${name}_portable PROPERTIES INSTALL_RPATH "$ORIGIN/../lib"
                        BUILD_WITH_INSTALL_RPATH ON RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endfunction()
add_portable(espalier)
target_link_libraries(espalier_portable PRIVATE commands)

include(packaging/install.cmake)

if(ESP_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
