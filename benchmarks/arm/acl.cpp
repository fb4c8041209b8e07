// Runs one layer of the Arm Compute Library once, on one thread.
// Arguments: operator, type, layout, channels, height, width, three numbers, and a file for each array.
// The numbers are the window, stride and padding, or the count of boxes, the map's stride and the bins.

#include <arm_compute/core/utils/misc/ShapeCalculator.h>
#include <arm_compute/runtime/NEON/functions/NEMaxUnpoolingLayer.h>
#include <arm_compute/runtime/NEON/functions/NEPoolingLayer.h>
#include <arm_compute/runtime/NEON/functions/NEROIPoolingLayer.h>
#include <arm_compute/runtime/Scheduler.h>
#include <arm_compute/runtime/Tensor.h>

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <string>
#include <vector>

#include "mark.h"

using namespace arm_compute;

// A file as memory. What is written there reaches the file.
static void *mapped(const char *path) {
    const int file = open(path, O_RDWR);
    return mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
}

// ACL may pad a tensor's rows, so it gets memory of its own, and the files are copied row by row.
static void copy(Tensor &tensor, char *file, bool inwards) {
    const size_t bytes = tensor.info()->dimension(0) * tensor.info()->element_size();
    Window rows;
    rows.use_tensor_dimensions(tensor.info()->tensor_shape(), 1);
    execute_window_loop(rows, [&](const Coordinates &at) {
        inwards ? std::memcpy(tensor.ptr_to_element(at), file, bytes) : std::memcpy(file, tensor.ptr_to_element(at), bytes);
        file += bytes;
    });
}

static void run(IFunction &layer, const std::vector<Tensor *> &tensors, char **paths) {
    for (size_t i = 0; i < tensors.size(); i++) {
        tensors[i]->allocator()->allocate();
        copy(*tensors[i], static_cast<char *>(mapped(paths[i])), true);
    }
    layer.prepare();
    mark();
    layer.run();
    mark();
    for (size_t i = 0; i < tensors.size(); i++) copy(*tensors[i], static_cast<char *>(mapped(paths[i])), false);
}

int main(int, char **argv) {
    const std::string op = argv[1];
    const std::map<std::string, DataType> types = {{"float32", DataType::F32}, {"float16", DataType::F16}, {"uint8", DataType::QASYMM8}};
    const DataLayout layout = argv[3] == std::string("NHWC") ? DataLayout::NHWC : DataLayout::NCHW;
    const unsigned c = atoi(argv[4]), h = atoi(argv[5]), w = atoi(argv[6]), n[] = {unsigned(atoi(argv[7])), unsigned(atoi(argv[8])), unsigned(atoi(argv[9]))};
    char **paths = argv + 10;
    Scheduler::set(Scheduler::Type::ST);

    TensorInfo image(layout == DataLayout::NHWC ? TensorShape(c, w, h) : TensorShape(w, h, c), 1, types.at(argv[2]), layout);
    if (image.data_type() == DataType::QASYMM8) image.set_quantization_info(QuantizationInfo(0.05f, 128));
    Tensor src, dst, other;
    src.allocator()->init(image);

    if (op == "roi_pool") {
        const ROIPoolingLayerInfo info(n[2], n[2], 1.0f / n[1]);
        NEROIPoolingLayer layer;
        other.allocator()->init(TensorInfo(TensorShape(5, n[0]), 1, DataType::U16));
        layer.configure(&src, &other, &dst, info);
        run(layer, {&src, &other, &dst}, paths);
        return 0;
    }
    // Padding is left out of averages: otherwise 8-bit ones would not get the assembly kernels.
    const PoolingType type = op == "avg" || op == "global" ? PoolingType::AVG : PoolingType::MAX;
    const PoolingLayerInfo info = op == "global" ? PoolingLayerInfo(type, layout) : PoolingLayerInfo(type, n[0], layout, PadStrideInfo(n[1], n[1], n[2], n[2]), true);
    if (op == "unpool") {
        NEMaxUnpoolingLayer layer;
        other.allocator()->init(image.set_data_type(DataType::U32));
        layer.configure(&src, &other, &dst, info);
        run(layer, {&src, &other, &dst}, paths);
        return 0;
    }
    NEPoolingLayer layer(nullptr);
    if (op == "argmax") {
        const TensorShape pooled = misc::shape_calculator::compute_pool_shape(image, info);
        dst.allocator()->init(TensorInfo(pooled, 1, image.data_type(), layout));
        other.allocator()->init(TensorInfo(pooled, 1, DataType::U32, layout));
    }
    layer.configure(&src, &dst, info, op == "argmax" ? &other : nullptr);
    run(layer, op == "argmax" ? std::vector{&src, &dst, &other} : std::vector{&src, &dst}, paths);
}
