# Builds daconv._C for editors and debuggers. The checks, sources and flags come from daconv_build,
# as they do for setup.py.
cmake_minimum_required(VERSION 4.4)
set(CMAKE_CONFIGURATION_TYPES Release Debug CACHE STRING "For Visual Studio")
set(CMAKE_BUILD_TYPE Release CACHE STRING "Release or Debug")
project(daconv LANGUAGES NONE)
if(NOT CMAKE_BUILD_TYPE MATCHES "^(Release|Debug)$")
  message(FATAL_ERROR "CMAKE_BUILD_TYPE is ${CMAKE_BUILD_TYPE}. Use Release or Debug.")
endif()

set(Python_FIND_UNVERSIONED_NAMES FIRST)
set(Python_FIND_REGISTRY LAST)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)

# A switch comes from the environment or from -D, and stays until it is set again.
foreach(switch TORCH_CUDA_ARCH_LIST DACONV_CPU_ONLY DACONV_LINEINFO DACONV_SANITIZE)
  if(DEFINED ENV{${switch}})
    set(${switch} "$ENV{${switch}}" CACHE STRING "See docs/install.md" FORCE)
  endif()
  set(ENV{${switch}} "${${switch}}")
endforeach()

execute_process(
  COMMAND "${Python_EXECUTABLE}" -m daconv_build.cmake "${PROJECT_BINARY_DIR}/recipe.cmake"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  COMMAND_ERROR_IS_FATAL ANY)
include("${PROJECT_BINARY_DIR}/recipe.cmake")
message(STATUS "daconv: building for ${DACONV_SUMMARY}")

# Configure again when a source file comes or goes, or the recipe changes.
file(GLOB_RECURSE all_files CONFIGURE_DEPENDS csrc/*.cpp csrc/*.cu csrc/*.h csrc/*.cuh)
file(GLOB recipe_files daconv_build/*.py)
set_directory_properties(PROPERTIES CMAKE_CONFIGURE_DEPENDS "${recipe_files}")
set(headers ${all_files})
list(FILTER headers INCLUDE REGEX "\\.(h|cuh)$")
source_group(TREE "${PROJECT_SOURCE_DIR}" FILES ${all_files})

set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_MSVC_RUNTIME_LIBRARY MultiThreadedDLL)  # torch and Python are release builds
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
if(WIN32 AND CMAKE_GENERATOR MATCHES Ninja)
  set(CMAKE_CXX_COMPILER cl)  # even with MinGW earlier on PATH
endif()
enable_language(CXX)
if(DACONV_NVCC)
  set(CMAKE_CUDA_COMPILER "${DACONV_NVCC}")
  if(DACONV_NVCC_COMPILER)
    set(CMAKE_CUDA_HOST_COMPILER "${DACONV_NVCC_COMPILER}")
  endif()
  set(CMAKE_CUDA_ARCHITECTURES OFF)  # the recipe has the -gencode flags
  set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
  enable_language(CUDA)
  set(CMAKE_CUDA_USE_RESPONSE_FILE_FOR_INCLUDES OFF)  # editors cannot read nvcc's
  if(NOT CMAKE_CUDA_COMPILER_VERSION MATCHES "^${DACONV_NVCC_VERSION}[.]")
    message(FATAL_ERROR "The generator chose nvcc ${CMAKE_CUDA_COMPILER_VERSION}. Configure with "
                        "--fresh, and for Visual Studio with -T cuda=${DACONV_NVCC_VERSION}.")
  endif()
endif()

add_library(_C MODULE ${DACONV_SOURCES} ${headers})
set_target_properties(_C PROPERTIES PREFIX "" SUFFIX "${DACONV_SUFFIX}")
target_include_directories(_C PRIVATE ${DACONV_INCLUDE_DIRS})
target_include_directories(_C SYSTEM PRIVATE ${DACONV_SYSTEM_DIRS})
foreach(folder IN LISTS CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES)
  # For editors. As a flag, because CMake drops a folder that nvcc would find by itself.
  target_compile_options(_C PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-I${folder}>")
endforeach()
target_link_directories(_C PRIVATE ${DACONV_LIBRARY_DIRS})
target_link_libraries(_C PRIVATE ${DACONV_LIBRARIES})
target_link_options(_C PRIVATE "$<$<PLATFORM_ID:Darwin>:LINKER:-undefined,dynamic_lookup>")
foreach(config RELEASE DEBUG)
  foreach(language CXX CUDA)
    set(CMAKE_${language}_FLAGS_${config} "")
    set(applies "$<AND:$<CONFIG:${config}>,$<COMPILE_LANGUAGE:${language}>>")
    target_compile_options(_C PRIVATE "$<${applies}:${DACONV_${language}_${config}}>")
  endforeach()
  target_link_options(_C PRIVATE "$<$<CONFIG:${config}>:${DACONV_LINK_${config}}>")
endforeach()

# On every build, so that the package holds the module of the preset that was built last.
add_custom_target(place_module ALL
  COMMAND "${CMAKE_COMMAND}" -E copy_if_different $<TARGET_FILE:_C> "${PROJECT_SOURCE_DIR}/daconv"
  VERBATIM)
add_dependencies(place_module _C)

set_directory_properties(PROPERTIES VS_STARTUP_PROJECT place_module)
set_target_properties(place_module PROPERTIES
  VS_DEBUGGER_COMMAND "${Python_EXECUTABLE}"
  VS_DEBUGGER_COMMAND_ARGUMENTS "-m daconv doctor"
  DEBUGGER_WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
