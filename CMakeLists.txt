cmake_minimum_required(VERSION 3.26)
project(gemmlet LANGUAGES C)

set(GEMMLET_CUDA "$ENV{GEMMLET_CUDA}" CACHE STRING "auto (the default), on or off")
set(GEMMLET_CUDA_ARCHS "$ENV{GEMMLET_CUDA_ARCHS}" CACHE STRING
    "Compute capabilities to compile for, such as 80;90")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_definitions(_GNU_SOURCE)
add_compile_options("$<$<COMPILE_LANGUAGE:C>:-Wall;-Wextra>")
include_directories(csrc)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.SABIModule NumPy)
find_package(Threads REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS
     csrc/core/*.c csrc/plan/*.c csrc/cpu/*.c csrc/api/*.c csrc/binding/*.c)
Python_add_library(_native MODULE USE_SABI 3.11 WITH_SOABI ${sources})
target_include_directories(_native SYSTEM PRIVATE ${Python_NumPy_INCLUDE_DIRS})
target_link_libraries(_native PRIVATE Threads::Threads m)

string(TOLOWER "${GEMMLET_CUDA}" cuda)
if(cuda MATCHES "^(auto)?$")
  include(CheckLanguage)
  check_language(CUDA)
  set(cuda ${CMAKE_CUDA_COMPILER})
elseif(NOT cuda MATCHES "^(on|off)$")
  message(FATAL_ERROR "GEMMLET_CUDA must be auto, on or off, not '${GEMMLET_CUDA}'")
endif()

if(cuda)
  set(CMAKE_CUDA_ARCHITECTURES 75) # for the compiler check; the targets below set their own
  enable_language(CUDA)
  find_package(CUDAToolkit 12.8 REQUIRED)
  set(CMAKE_CUDA_STANDARD 17)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--compress-mode=size>")

  if(GEMMLET_CUDA_ARCHS)
    string(REGEX MATCHALL "[0-9]+" archs "${GEMMLET_CUDA_ARCHS}")
  else()
    set(archs 75 80 90 100 120)
    set(ptx 90-virtual) # for later GPUs, whose plans count on what 9.0 can do
  endif()
  list(TRANSFORM archs APPEND -real OUTPUT_VARIABLE machine_code)

  file(GLOB cuda_sources CONFIGURE_DEPENDS csrc/cuda/*.c csrc/kernels/*.cu)
  target_sources(_native PRIVATE ${cuda_sources})
  set_target_properties(_native PROPERTIES CUDA_ARCHITECTURES "${machine_code};${ptx}")
  target_link_libraries(_native PRIVATE CUDA::cudart_static)
  target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
  list(JOIN archs " " arch_names)
  target_compile_definitions(_native PRIVATE GL_CUDA_ARCHS="${arch_names}")

  if(90 IN_LIST archs)
    file(GLOB hopper_sources CONFIGURE_DEPENDS csrc/kernels/hopper/*.cu)
    add_library(hopper OBJECT ${hopper_sources})
    set_target_properties(hopper PROPERTIES CUDA_ARCHITECTURES 90a-real)
    target_link_libraries(_native PRIVATE hopper)
    target_compile_definitions(_native PRIVATE GL_WITH_HOPPER)
  endif()
else()
  target_sources(_native PRIVATE csrc/cuda/absent/absent.c)
endif()

install(TARGETS _native DESTINATION gemmlet)
