# Exports two layers while it builds, and links them into a program with no Python behind it.
#
#     cmake -S examples/cmake -B build && cmake --build build && build/camera
#
# To cross-compile, give CMake your toolchain and add, for example,
# -DPOOLKIT_TARGET=armv7-linux-gnueabihf -DPOOLKIT_CPU=cortex-a7

cmake_minimum_required(VERSION 3.18)
project(camera C)

find_program(POOLKIT poolkit REQUIRED NO_CMAKE_FIND_ROOT_PATH)
set(POOLKIT_TARGET "" CACHE STRING "The system to export for. The default is this machine's.")
set(POOLKIT_CPU "" CACHE STRING "The processor to export for. The default runs on any.")

# Adds the layer NAME to a program. The other arguments are the options of `poolkit export`.
function(poolkit_export PROGRAM NAME)
    set(folder "${CMAKE_CURRENT_BINARY_DIR}/layers")
    set(options ${ARGN})
    if(POOLKIT_TARGET)
        list(APPEND options --target ${POOLKIT_TARGET})
    endif()
    if(POOLKIT_CPU)
        list(APPEND options --cpu ${POOLKIT_CPU})
    endif()
    add_custom_command(
        OUTPUT "${folder}/${NAME}.o" "${folder}/${NAME}.h"
        COMMAND "${POOLKIT}" export ${NAME} --folder "${folder}" --force ${options}
        VERBATIM)
    target_sources(${PROGRAM} PRIVATE "${folder}/${NAME}.o" "${folder}/${NAME}.h")
    target_include_directories(${PROGRAM} PRIVATE "${folder}")
endfunction()

add_executable(camera camera.c)
target_link_libraries(camera PRIVATE m)

set(quantised --dtype uint8 --layout NHWC --scale 0.05 --zero-point 128 --convention tflite)
# Frames come in several sizes, so the first layer takes its own at run time. It always gives 8x8 cells.
poolkit_export(camera grid ${quantised} --op avg --shape 1,120,160,16 --output-size 8 --dynamic)
poolkit_export(camera peaks ${quantised} --op max --shape 1,8,8,16 --kernel 2)
