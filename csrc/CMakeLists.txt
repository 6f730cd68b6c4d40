include(CheckLinkerFlag)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS algo/*.c cpu/*.c core/*.c call/*.c ops/*.c offer/*.c)
if(cuda)
  file(GLOB_RECURSE kernels CONFIGURE_DEPENDS cuda/*.cu)
  file(GLOB hopper_kernels CONFIGURE_DEPENDS cuda/gemm/fp16x2/*.cu cuda/gemm/tma16/*.cu
       cuda/nearest/filter_wgmma.cu cuda/attention/fused/*.cu)
  file(GLOB onchip_kernels CONFIGURE_DEPENDS cuda/gemm/onchip/*.cu)
  file(GLOB_RECURSE gpu_sources CONFIGURE_DEPENDS cuda/*.c)
  list(REMOVE_ITEM kernels ${hopper_kernels} ${onchip_kernels})
  list(FILTER gpu_sources EXCLUDE REGEX "/absent\\.c$")
  # Files start in this order, and the slowest must not be left for last.
  list(PREPEND kernels cuda/gemm/short_k/short_k.cu cuda/gemm/long_k/long_k.cu cuda/symv/symv.cu)
else()
  file(GLOB_RECURSE gpu_sources CONFIGURE_DEPENDS cuda/plan*.c cuda/tuning/*.c cuda/absent.c)
  set_source_files_properties(call/choose_device.c offer/host_gpu.c
                              PROPERTIES COMPILE_DEFINITIONS GL_WITHOUT_CUDA)
endif()

add_library(gemmlet SHARED ${kernels} ${sources} ${gpu_sources})
configure_file(exports.map exports.map @ONLY)
set(exports ${CMAKE_CURRENT_BINARY_DIR}/exports.map)
set_target_properties(gemmlet PROPERTIES SOVERSION 1 LINK_DEPENDS ${exports})
target_compile_definitions(gemmlet PRIVATE "$<$<COMPILE_LANGUAGE:C>:GL_VERSION=\"${release}\">")
target_link_libraries(gemmlet PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
# It is never unloaded, since its threads outlive any call.
target_link_options(gemmlet PRIVATE LINKER:--version-script=${exports},-Bsymbolic,-z,nodelete)

if(cuda)
  target_compile_options(gemmlet PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${architecture_flags}>")
  target_link_libraries(gemmlet PRIVATE CUDA::cudart_static)
  # `run` loads this library beside any BLAS. It must not bring the system's libgcc_s or libstdc++
  # to a program that will later need a newer one. The kernels' stubs use little of either.
  target_link_options(gemmlet PRIVATE -static-libgcc)
  check_linker_flag(CUDA -static-libstdc++ has_static_libstdcxx)
  if(has_static_libstdcxx)
    target_link_options(gemmlet PRIVATE -static-libstdc++)
  endif()
  # Two lists of numbers for C, each ended by 0.
  string(JOIN "," machine_code_list ${machine_code} 0)
  string(JOIN "," ptx_list ${ptx} 0)
  set_source_files_properties(cuda/runtime/discovery.c PROPERTIES COMPILE_DEFINITIONS
                              "GL_CUDA_MACHINE_CODE=${machine_code_list};GL_CUDA_PTX=${ptx_list}")

  # These use Hopper's own instructions in its machine code, and portable ones elsewhere.
  add_library(onchip OBJECT ${onchip_kernels})
  list(TRANSFORM architecture_flags REPLACE "compute_90,code=sm_90" "compute_90a,code=sm_90a")
  target_compile_options(onchip PRIVATE ${architecture_flags})
  target_link_libraries(gemmlet PRIVATE onchip)

  if(90 IN_LIST machine_code)
    add_library(hopper OBJECT ${hopper_kernels})
    set_target_properties(hopper PROPERTIES CUDA_ARCHITECTURES 90a-real)
    target_link_libraries(gemmlet PRIVATE hopper)
    target_compile_definitions(gemmlet PRIVATE GL_WITH_HOPPER)
  endif()
endif()

if(GEMMLET_PYTHON)
  # `run` preloads the drop-in into every process, so it needs nothing but libc.
  file(GLOB_RECURSE dropin CONFIGURE_DEPENDS dropin/*.c)
  if(NOT cuda)
    list(FILTER dropin EXCLUDE REGEX "/dropin/cublas/")
  endif()
  add_library(gemmlet_dropin SHARED ${dropin})
  set_target_properties(gemmlet_dropin PROPERTIES C_VISIBILITY_PRESET hidden)
  target_link_libraries(gemmlet_dropin PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  target_link_options(gemmlet_dropin PRIVATE LINKER:-z,nodelete)
  if(cuda)
    target_include_directories(gemmlet_dropin SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
    target_compile_definitions(gemmlet_dropin PRIVATE GL_WITH_CUDA)
  endif()

  include(../cmake/preload.cmake)

  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
  file(GLOB binding CONFIGURE_DEPENDS binding/*.c)
  Python_add_library(_native MODULE ${binding})
  set_target_properties(_native PROPERTIES
                        SUFFIX .abi3.so C_VISIBILITY_PRESET hidden INSTALL_RPATH $ORIGIN/lib)
  target_compile_definitions(_native PRIVATE Py_LIMITED_API=0x030b0000)
  target_include_directories(_native SYSTEM PRIVATE ${Python_NumPy_INCLUDE_DIRS})
  target_link_libraries(_native PRIVATE gemmlet m)
  # This kind of rpath comes before LD_LIBRARY_PATH, which may hold another release.
  target_link_options(_native PRIVATE LINKER:--disable-new-dtags)
endif()
