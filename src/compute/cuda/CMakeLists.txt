# The CUDA back end. The runtime is linked in and NVIDIA's libraries are loaded when a GPU is opened,
# so the program starts on any machine.
file(GLOB cuda_sources CONFIGURE_DEPENDS *.cu)
set(cuda_sources ${cuda_sources} PARENT_SCOPE)

add_library(cuda_back_end OBJECT ${cuda_sources} library.c)
target_include_directories(cuda_back_end PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(cuda_back_end PRIVATE ESP_CUDA_LIBRARIES="${CUDAToolkit_LIBRARY_DIR}")
target_compile_options(cuda_back_end PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:-lineinfo;-Xfatbin=-compress-all;-Xcompiler=-Wall,-fno-exceptions,-fno-threadsafe-statics>"
  "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${ESP_WERROR}>>:--Werror=all-warnings>")
# clang-tidy cannot read nvcc's commands; it checks these files as the tests' shim compiles them.
set_target_properties(cuda_back_end PROPERTIES CUDA_STANDARD 17 EXPORT_COMPILE_COMMANDS OFF)
# Or quantising would give other codes than the CPU does.
set_source_files_properties(weights.cu PROPERTIES COMPILE_OPTIONS -fmad=false)
